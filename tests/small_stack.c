/* Predicts the rows in the files "x" and "labels" into the file "y", on a thread with a stack of
 * 16 KB, or the least that the system allows. It is valid as C and as C++. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define m_DECLARATIONS_ONLY
#include "m.c"

#ifndef STACK_BYTES
#define STACK_BYTES 16384
#endif

static double x[N_ROWS][N_COLUMNS], *y;
static const char *labels[N_ROWS][N_COLUMNS];
static char text[1 << 22];
static long n_outputs;

static void *predict(void *nothing)
{
    for (long k = 0; k < N_ROWS; k++)
#if HAS_LABELS
        m_predict(x[k], labels[k], y + k * n_outputs);
#else
        m_predict(x[k], y + k * n_outputs);
#endif
    return nothing;
}

int main(void)
{
    pthread_attr_t small;
    pthread_t thread;
    long least = sysconf(_SC_THREAD_STACK_MIN);
    const char *next = text;

    if (!fread(x, sizeof x, 1, fopen("x", "rb"))) return 1;
    if (fread(text, 1, sizeof text, fopen("labels", "rb")))
        for (long i = 0; i < N_ROWS * N_COLUMNS; i++, next += strlen(next) + 1)
            labels[i / N_COLUMNS][i % N_COLUMNS] = next;
    while (m_outputs[n_outputs]) n_outputs++;
    y = (double *)calloc(N_ROWS * n_outputs, sizeof *y);

    pthread_attr_init(&small);
    /* A large guard stops a large frame from stepping over it. */
    if (pthread_attr_setguardsize(&small, 1 << 24)
        || pthread_attr_setstacksize(&small, STACK_BYTES < least ? least : STACK_BYTES)
        || pthread_create(&thread, &small, predict, 0) || pthread_join(thread, 0)) return 2;
    return !fwrite(y, N_ROWS * n_outputs * sizeof *y, 1, fopen("y", "wb"));
}
