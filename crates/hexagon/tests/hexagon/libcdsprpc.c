/* A stand-in for Qualcomm's FastRPC library, which forwards to qemu-hexagon. It holds its caller to the
 * rules of the real one, and notes each call in the file that the macro LOG names. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CDSP = 3, BAD_PARAMETER = 14, NO_SUCH_FILE = 69, CONNECTION_RESET = 104, ALIVE = 0x45564c41 };
enum { FILE_BYTES = 1 << 30, MOST_REGIONS = 256 };

struct buffer {
    char *data;
    size_t bytes;
};

struct process {
    pid_t id;
    int socket;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file, is_unsigned, has_session;
static char *shared;
static size_t used;
static struct buffer regions[MOST_REGIONS];

static void note(const char *what) {
    FILE *log = fopen(LOG, "a");
    fprintf(log, "%s\n", what);
    fclose(log);
}

int remote_session_control(uint32_t request, int *fields, uint32_t bytes) {
    if (has_session || fields[0] != CDSP) return BAD_PARAMETER;
    if (request == 1 && bytes == 12) return fields[2] >= 16 << 10 && fields[2] <= 8 << 20 ? 0 : BAD_PARAMETER;
    if (request == 2 && bytes == 8) return is_unsigned = fields[1], 0;
    return BAD_PARAMETER;
}

int remote_handle_control(uint32_t request, uint32_t *fields, uint32_t bytes) {
    if (request != 2 || bytes != 12 || fields[0] != CDSP || fields[1] != 6) return BAD_PARAMETER;
    fields[2] = 0x8c68;
    return 0;
}

/* Addresses are never used twice, and freed pages are given back to the system. */
void *rpcmem_alloc(int heap, uint32_t flags, int bytes) {
    char *memory = NULL;
    pthread_mutex_lock(&lock);
    if (!shared && !ftruncate(file = memfd_create("rpcmem", 0), FILE_BYTES)) {
        shared = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    struct buffer *region = regions;
    while (region < regions + MOST_REGIONS && region->data) region++;
    if (heap == 25 && flags == 1 && bytes > 0 && used + bytes <= FILE_BYTES && region < regions + MOST_REGIONS) {
        *region = (struct buffer){memory = shared + used, bytes};
        used += (bytes + 4095) / 4096 * 4096;
    }
    pthread_mutex_unlock(&lock);
    return memory;
}

/* The region that holds all of `buffer`. */
static struct buffer *region_of(struct buffer buffer) {
    struct buffer *found = NULL;
    pthread_mutex_lock(&lock);
    for (struct buffer *region = regions; region < regions + MOST_REGIONS; region++) {
        if (region->data && region->data <= buffer.data && buffer.data + buffer.bytes <= region->data + region->bytes) found = region;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void rpcmem_free(void *memory) {
    struct buffer *region = region_of((struct buffer){memory, 1});
    if (!region || region->data != memory) abort();
    madvise(memory, region->bytes, MADV_REMOVE);
    region->data = NULL;
}

static int exchange(struct process *process, const uint32_t *words, size_t count) {
    int answer = ALIVE;
    if (send(process->socket, words, 4 * count, MSG_NOSIGNAL) < 0) return CONNECTION_RESET;
    while (answer == ALIVE) {
        if (recv(process->socket, &answer, 4, MSG_WAITALL) != 4) return CONNECTION_RESET;
    }
    return answer;
}

/* Reads a library into shared memory. */
static char *read_library(const char *path) {
    int library = open(path, O_RDONLY);
    if (library < 0) return NULL;
    size_t bytes = lseek(library, 0, SEEK_END);
    char *image = rpcmem_alloc(25, 1, bytes);
    ssize_t got = pread(library, image, bytes, 0);
    close(library);
    return got == (ssize_t)bytes ? image : NULL;
}

/* The real library's own search path follows the variable's, and has an empty entry: the name as it is. */
static char *find(const char *name) {
    const char *list = getenv("DSP_LIBRARY_PATH") ? getenv("DSP_LIBRARY_PATH") : getenv("ADSP_LIBRARY_PATH");
    for (char path[4096]; list && *list; list += strcspn(list, ";"), list += *list == ';') {
        snprintf(path, sizeof path, "%.*s/%s", (int)strcspn(list, ";"), list, name);
        char *image = read_library(path);
        if (image) return image;
    }
    return read_library(name);
}

/* A file in memory with the library's program for the emulator. */
static int simulator(const char *image) {
    const Elf32_Ehdr *header = (const void *)image;
    const Elf32_Shdr *sections = (const void *)(image + header->e_shoff), *table = sections;
    while (table->sh_type != SHT_DYNSYM) table++;
    const Elf32_Sym *symbol = (const void *)(image + table->sh_offset);
    while (strcmp(image + sections[table->sh_link].sh_offset + symbol->st_name, "precast_simulator")) symbol++;
    const Elf32_Shdr *data = &sections[symbol->st_shndx];
    int program = memfd_create("simulator", 0);
    return write(program, image + data->sh_offset + symbol->st_value - data->sh_addr, symbol->st_size) < 0 ? -1 : program;
}

int remote_handle64_open(const char *uri, uint64_t *handle) {
    char name[256], rest[256], path[64];
    if (sscanf(uri, "file:///%255[^?]?%255s", name, rest) != 2 || !is_unsigned) return BAD_PARAMETER;
    if (strcmp(rest, "precast_skel_handle_invoke&_modver=1.0&_dom=cdsp")) return BAD_PARAMETER;
    char *image = find(name);
    if (!image) return NO_SUCH_FILE;
    has_session = 1;
    note("open");

    int program = simulator(image), ends[2];
    snprintf(path, sizeof path, "/proc/self/fd/%d", program);
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    struct process *process = malloc(sizeof *process);
    *process = (struct process){fork(), ends[0]};
    if (!process->id) {
        dup2(ends[1], 0), dup2(ends[1], 1);
        _exit(execlp("qemu-hexagon", "qemu-hexagon", "-cpu", "v67", path, NULL));
    }
    close(ends[1]), close(program);
    *handle = (uintptr_t)process;
    int error = exchange(process, (uint32_t[]){file, FILE_BYTES, image - shared, 4 << 20}, 4);
    rpcmem_free(image);
    return error ? error : exchange(process, (uint32_t[]){0 << 24 | 1}, 1);
}

int remote_handle64_invoke(uint64_t handle, uint32_t call, const struct buffer *arguments) {
    uint32_t count = (call >> 16 & 255) + (call >> 8 & 255), words[1 + 2 * count];
    if (call >> 24 < 2 || call & 255) return BAD_PARAMETER;
    words[0] = call;
    for (uint32_t n = 0; n < count; n++) {
        if (!region_of(arguments[n])) return BAD_PARAMETER;
        words[1 + 2 * n] = arguments[n].data - shared, words[2 + 2 * n] = arguments[n].bytes;
    }
    note("invoke");
    return exchange((struct process *)(uintptr_t)handle, words, 1 + 2 * count);
}

int remote_handle64_close(uint64_t handle) {
    struct process *process = (struct process *)(uintptr_t)handle;
    int error = exchange(process, (uint32_t[]){1 << 24 | 1 << 4}, 1);
    shutdown(process->socket, SHUT_RDWR), close(process->socket);
    waitpid(process->id, NULL, 0);
    free(process);
    note("close");
    return error;
}
