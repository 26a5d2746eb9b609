/* What an exported model may call. `$` stands for its prefix. No blank line is within a helper.
 * Under -ffast-math a compiler may assume that no value is NaN or infinite, regroup sums, and divide
 * by reciprocals. So those values are handled only as bits, and `volatile` fixes a result in place. */

/* Unlike isnan, a test of a double's bits survives -ffast-math. */
static unsigned long long $bits(const volatile double *value)
{
    volatile union { double number; unsigned long long bits; } both;
    both.number = *value;
    return both.bits;
}

static unsigned long long $magnitude(const volatile double *value)
{
    return $bits(value) & 0x7FFFFFFFFFFFFFFFULL;
}

static int $is_nan(const volatile double *value)
{
    return $magnitude(value) > 0x7FF0000000000000ULL;
}

static int $are_finite(const double *values, long n)
{
    for (long i = 0; i < n; i++)
        if ($magnitude(values + i) >= 0x7FF0000000000000ULL) return 0;
    return 1;
}

static void $fill_with_nan(double *values, long n)
{
    const unsigned long long bits = 0x7FF8000000000000ULL;
    for (long j = 0; j < n; j++)
        for (int i = 0; i < 8; i++)
            ((volatile unsigned char *)(values + j))[i] = ((const unsigned char *)&bits)[i];
}

/* A cell as a finite number: $GAP if it is missing, and otherwise at most 1e308 in size. */
static double $number(const volatile double *cell)
{
    if ($magnitude(cell) <= 0x7FE1CCF385EBC8A0ULL) return *cell; /* the bits of 1e308 */
    return $is_nan(cell) ? $GAP : $bits(cell) >> 63 ? -1e308 : 1e308;
}

static int $is_gap(double x)
{
    return x > 1.5e308;
}

/* The number, or a gap if it is one of the codes for a missing value. */
static double $unless(double x, const double *codes, long n)
{
    for (long i = 0; i < n; i++)
        if (x == codes[i]) return $GAP;
    return x;
}

static double $clip(double x, double low, double high)
{
    return x < low ? low : x > high ? high : x;
}

/* Centred, scaled, and bent back past the knee. A missing value becomes 0. */
static double $scaled(double x, double centre, double factor, double knee)
{
    volatile double offset = $is_gap(x) ? 0 : x - centre;
    double value = offset, inner, excess;
    if (value == 0) return 0;
    if (factor > 1) value = $clip(value, -1e9, 1e9); /* so that the product stays finite */
    value = $clip(value * factor, -1e9, 1e9);
    inner = $clip(value, -knee, knee);
    excess = value - inner;
    return excess == 0 ? inner : inner + excess / sqrt(1 + excess * excess / 9);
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
    double known = $clip($is_gap(x) ? centre : x, knots[0], knots[n - 1]);
    long gap = $count_up_to(knots, n - 1, known) - 1;
    return (gap + (known - knots[gap]) / (knots[gap + 1] - knots[gap])) * last / (n - 1);
}

static double $local_time(double t, const double *changes, long n, const double *offsets)
{
    return $is_gap(t) ? t : t + offsets[$count_up_to(changes, n, t)];
}

/* fmod is exact, whereas a quotient may round midnight into the day before. */
static double $modulo(double x, double length)
{
    double rest = fmod(x, length);
    return rest < 0 ? rest + length : rest;
}

/* The day's place in a cycle of n days that starts on 1970-01-01. */
static long $day(double t, long n)
{
    return (long)((long long)$modulo(t, n * 86400.0) / 86400 % n);
}

static double $wave(double t, double period, double shift)
{
    return sin(6.283185307179586 * ($modulo(t, period) / period + shift));
}

static double $rounded_wave(double t, double period, double shift, double steps)
{
    return $is_gap(t) ? t : floor($wave(t, period, shift) * steps + 0.5) / steps;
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

/* Four sums are made before any is stored, so that they become one vector even under -O2. */
static void $add_row($real value, const $real *row, $real *out, long n)
{
    for (long k = 0; k < n / 4; k++, row += 4, out += 4) {
        $real a = out[0] + value * row[0], b = out[1] + value * row[1];
        $real c = out[2] + value * row[2], d = out[3] + value * row[3];
        out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    }
    for (long j = 0; j < n % 4; j++) out[j] += value * row[j];
}

/* The next three add an encoded feature to a list of first layers, so that none is stored. */
static void $direct(const $first_layer *p, long i, double value)
{
    if (value == 0) return;
    for (long j = 0; j < p->n_linear; j++) p->scores[j] += value * p->linear[i * p->n_linear + j];
    do $add_row(($real)value, p->weights + i * p->n_out, p->out, p->n_out);
    while (!p++->is_last);
}

/* A position stands for a row of its curve's table, or for a mixture of two. */
static void $curve(const $first_layer *p, long i, double position, long n_knots)
{
    long knot = (long)$clip(position, 0, n_knots - 2);
    $real share = ($real)(position - knot);
    do {
        long width = p->curves.width, n = p->n_out;
        const $real *below = p->curves.table + (i * n_knots + knot) * width, *above = below + width;
        const $real *rows = p->weights + (p->curves.first + i * width) * n;
        for (long j = 0; j < width; j++)
            $add_row(below[j] + share * (above[j] - below[j]), rows + j * n, p->out, n);
    } while (!p++->is_last);
}

static void $level(const $first_layer *p, long i, long level)
{
    do {
        long width = p->levels.width, n = p->n_out;
        const $real *rows = p->weights + (p->levels.first + i * width) * n;
        for (long j = 0; j < width; j++)
            $add_row(p->levels.table[level * width + j], rows + j * n, p->out, n);
    } while (!p++->is_last);
}

static void $direct_row(const $first_layer *p, long first, const double *table, long row, long width)
{
    for (long j = 0; j < width; j++) $direct(p, first + j, table[row * width + j]);
}

static void $one_hot(const $first_layer *p, long first, long place, long n)
{
    if (place < n) $direct(p, first + place, 1);
}

static void $layer(const $real *in, long n_in, const $real *weights, $real *out, long n_out)
{
    for (long i = 0; i < n_in; i++)
        for (long j = 0; j < n_out; j++) out[j] += in[i] * *weights++;
}

static double $sigmoid(double s)
{
    double tail = exp(-fabs(s));
    return (s < 0 ? tail : 1) / (1 + tail);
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
