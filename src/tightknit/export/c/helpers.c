/* What an exported model may call. `$` stands for its prefix. No blank line is within a helper. */

static double $clip(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}

/* Centred, scaled, and bent back past the knee. A missing value becomes 0. */
static double $scaled(double x, double centre, double factor, double knee)
{
    double value = (x - centre) * factor, inner, excess;
    if (isnan(value)) return 0;
    value = $clip(value, -1e9, 1e9);
    inner = $clip(value, -knee, knee);
    excess = value - inner;
    return inner + excess / sqrt(1 + excess * excess / 9);
}

/* How many of the sorted values are at most x. */
static long $count_up_to(const double *values, long n, double x)
{
    long low = 0;
    while (low < n) {
        long middle = low + (n - low) / 2;
        if (values[middle] <= x) low = middle + 1; else n = middle;
    }
    return low;
}

/* From 0 at the first knot to `last` at the last. */
static double $position(double x, double centre, const double *knots, long n, double last)
{
    double known = $clip(isnan(x) ? centre : x, knots[0], knots[n - 1]);
    long gap = $count_up_to(knots, n - 1, known) - 1;
    return (gap + (known - knots[gap]) / (knots[gap + 1] - knots[gap])) * last / (n - 1);
}

static double $modulo(double x, double length)
{
    return x - floor(x / length) * length;
}

static double $wave(double turns)
{
    return sin(6.283185307179586 * turns);
}

/* The label's place among those that training knew, or `other`. A null pointer is missing. */
static long $place(const char *label, const char *const *sorted, const long *places, long n, long other)
{
    long low = 0;
    while (low < n) {
        long middle = low + (n - low) / 2;
        const unsigned char *a = (const unsigned char *)(label ? label : "");
        const unsigned char *b = (const unsigned char *)sorted[middle];
        while (*a && *a == *b) a++, b++;
        if (*a == *b) return places[middle];
        if (*a > *b) low = middle + 1; else n = middle;
    }
    return other;
}

/* The key's place among the sorted keys, or n. */
static long $find(long long key, const long long *keys, long n)
{
    long low = 0, high = n;
    while (low < high) {
        long middle = low + (high - low) / 2;
        if (keys[middle] == key) return middle;
        if (keys[middle] < key) low = middle + 1; else high = middle;
    }
    return n;
}

static void $copy_row(const double *table, long row, long width, double *out)
{
    for (long j = 0; j < width; j++) out[j] = table[row * width + j];
}

/* Each position stands for a row of its own table, or for a mixture of two. */
static void $curves(const double *positions, long n, const $real *tables, long n_knots, long width, $real *out)
{
    for (long i = 0; i < n; i++) {
        long knot = (long)$clip(positions[i], 0, n_knots - 2);
        const $real *below = tables + (i * n_knots + knot) * width, *above = below + width;
        $real share = ($real)(positions[i] - knot);
        for (long j = 0; j < width; j++) *out++ = below[j] + share * (above[j] - below[j]);
    }
}

static void $levels(const double *rows, long n, const $real *table, long width, $real *out)
{
    for (long i = 0; i < n; i++)
        for (long j = 0; j < width; j++) *out++ = table[(long)rows[i] * width + j];
}

static void $layer(const $real *in, long n_in, const $real *weights, const $real *biases, $real *out, long n_out)
{
    for (long j = 0; j < n_out; j++) out[j] = biases[j];
    for (long i = 0; i < n_in; i++)
        for (long j = 0; j < n_out; j++) out[j] += in[i] * *weights++;
}

static void $softmax(double *values, long n)
{
    double top = values[0], sum = 0;
    for (long j = 1; j < n; j++) top = fmax(top, values[j]);
    for (long j = 0; j < n; j++) sum += values[j] = exp(values[j] - top);
    for (long j = 0; j < n; j++) values[j] /= sum;
}

static void $sort(double *values, long n)
{
    for (long i = 1; i < n; i++)
        for (long j = i; j > 0 && values[j] < values[j - 1]; j--) {
            double larger = values[j - 1];
            values[j - 1] = values[j];
            values[j] = larger;
        }
}
