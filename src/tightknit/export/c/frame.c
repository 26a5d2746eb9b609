{opening}

#ifndef $DECLARED
#define $DECLARED
#ifdef __cplusplus
extern "C" {{
#endif
{declarations}
#ifdef __cplusplus
}}
#endif
#endif

#ifndef $DECLARATIONS_ONLY

#include <math.h>

/* A negative size stops a compiler whose types would give wrong answers. */
typedef char $needs_a_double_of_64_bits[sizeof(double) == 8 && sizeof(1.0) == 8 ? 1 : -1];
typedef char $needs_an_int_of_32_bits[sizeof(int) >= 4 && sizeof(long long) == 8 ? 1 : -1];

#ifndef $MAX_WORK_BYTES
#define $MAX_WORK_BYTES 32768
#endif
#if $MAX_WORK_BYTES < {work_bytes}
#error "This model keeps {work_bytes} bytes of arrays on the stack. If the stack has room, compile with -D$MAX_WORK_BYTES={work_bytes}"
#endif

#define $GAP 1.7e308 /* stands for a missing number, since -ffast-math does not honour NaN */

typedef {real} $real;

/* A table of embeddings, and the first of the layer's inputs that they fill. */
typedef struct {{
    const $real *table;
    long first, width;
}} $embeddings;

/* A network's first layer, and any linear model that adds the same inputs to the scores. */
typedef struct {{
    const $real *weights;
    $real *out;
    long n_out;
    $embeddings curves, levels;
    const double *linear;
    double *scores;
    long n_linear;
    int is_last;
}} $first_layer;

{definitions}

#endif
