/* The model "@name@", written by `precast compile --static-library`. */
#ifndef PRECAST_STATIC_@name@_H
#define PRECAST_STATIC_@name@_H

#ifdef __cplusplus
extern "C" {
#endif

/* Give its address to precast_model_load_static, which precast.h declares. */
extern const struct precast_static_library @name@_library;

#ifdef __cplusplus
}
#endif

#endif
