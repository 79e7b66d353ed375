/* The strings that the model @name@ knows, in UTF-8. Its inputs and outputs have each as an int32_t code. */
#ifndef PRECAST_MODEL_@name@_STRINGS_H
#define PRECAST_MODEL_@name@_STRINGS_H

#include <stdint.h>
#include <string.h>

#define @NAME@_STRING_COUNT @count@

/* The string that a code stands for, or null if the model does not know it. */
static inline const char *@name@_string(int32_t code) {
    static const char *const strings[@NAME@_STRING_COUNT] = {
@table@    };
    return code >= 0 && code < @NAME@_STRING_COUNT ? strings[code] : NULL;
}

/* The code of a string, or @NAME@_STRING_COUNT if the model does not know it. If the model compares
   inputs with each other, give each different unknown string a code of its own, from that one on. */
static inline int32_t @name@_string_code(const char *string) {
    int32_t code = 0;
    while (code < @NAME@_STRING_COUNT && strcmp(@name@_string(code), string) != 0) code++;
    return code;
}

#endif
