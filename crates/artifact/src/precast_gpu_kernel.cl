/* The GPU kernel ABI: how an OpenCL or Level Zero device calls the code in an artifact.
 *
 * The code is one OpenCL C 1.2 source, or one SPIR-V 1.2 module (Kernel, Physical64) whose entry points
 * have the same parameters. Division and square root are built correctly rounded where the device can.
 *
 * A dispatch gives the size of its workgroups and their shared memory, and its grid counts workgroups. A
 * kernel that states a size (reqd_work_group_size, or LocalSize) states the same. Its parameters are, in order:
 *
 *     PRECAST_BINDING(name)   for each of its first 32 bindings
 *     long name               for each of its first 32 scalars
 *     PRECAST_DISPATCH
 *     PRECAST_SPILL           only if it has more bindings or more scalars than that
 *
 * They come to less than the 1,024 bytes of arguments that every driver takes.
 */

/* The binding starts at `name + name_offset`, which is a multiple of 16. */
#define PRECAST_BINDING(name) global uchar *name, ulong name##_offset

/* Workgroup (x, y, z) has to itself the `scratch_bytes`, a multiple of 64 and undefined on entry, that start
 * at `scratch + ((z * height + y) * width + x) * scratch_bytes`. `site` is never 0. */
#define PRECAST_DISPATCH global uchar *scratch, ulong scratch_bytes, global uint *fault, uint site

/* `table` holds the distance from `spill` of each further binding, and then each further scalar. Those
 * bindings may be copies, so a kernel only reads them. */
#define PRECAST_SPILL global const uchar *spill, global const long *table

/* What a kernel does on a bad index, before it goes on with a safe one. The earliest dispatch is blamed. */
#define PRECAST_FAULT() if (*fault == 0) *fault = site
