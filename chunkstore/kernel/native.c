/* The kernel in C. reference.py defines each function, and must give the same results.
 *
 * Arguments are contiguous buffers of bytes or of int64. Every number in them is checked before it is used, but for
 * the addresses in a table, which the caller works out from spans that passed `check` and keeps alive.
 * Each function returns -1, or the place of the first item that it could not do.
 */

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SOUND (-1)
#define LINE 64                  /* bytes in a cache line */
#define ROWS_TOGETHER 512        /* rows that are found before any of them is copied */
#define LINES_AHEAD 64           /* how far prefetching runs ahead of copying */
#define LINES_OF_A_ROW 8         /* the processor fetches the rest of a longer row by itself */
#define LONG_WORK (64 << 10)     /* bytes below which handing over the GIL costs more than the work */
#define CRC_RESIDUE 0xB798B438u  /* the state after any bytes that end with their own crc32c */

/* Let other threads run during `work`, if it touches enough bytes. */
#define WITHOUT_GIL(bytes, work)                                              \
    do {                                                                      \
        PyThreadState *saved = (bytes) < LONG_WORK ? NULL : PyEval_SaveThread(); \
        work;                                                                 \
        if (saved) PyEval_RestoreThread(saved);                               \
    } while (0)

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t count_of(const Py_buffer *numbers) { return numbers->len / (int64_t)sizeof(int64_t); }

/* ---- Check ---- */

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define crc_word(crc, word) _mm_crc32_u64(crc, word)
#define crc_byte(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
static int has_crc32c(void) { return __builtin_cpu_supports("sse4.2") != 0; }
#elif defined(__aarch64__) && defined(__AARCH64EL__) && (defined(__linux__) || defined(__APPLE__))
#if defined(__clang__)
#define CRC_TARGET __attribute__((target("crc")))
#define crc_word(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define crc_byte(crc, byte) __builtin_arm_crc32cb((uint32_t)(crc), byte)
#else
#include <arm_acle.h>
#define CRC_TARGET __attribute__((target("+crc")))
#define crc_word(crc, word) __crc32cd((uint32_t)(crc), word)
#define crc_byte(crc, byte) __crc32cb((uint32_t)(crc), byte)
#endif
#if defined(__APPLE__)
static int has_crc32c(void) { return 1; }
#else
#include <sys/auxv.h>
static int has_crc32c(void) { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
#endif
#endif

#ifdef CRC_TARGET
typedef struct {
    int64_t offset, size;
} Span;

static inline uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

CRC_TARGET static uint32_t crc_of(uint64_t crc, const uint8_t *at, int64_t size) {
    for (; size >= 8; at += 8, size -= 8) crc = crc_word(crc, word_at(at));
    for (; size > 0; at++, size--) crc = crc_byte(crc, *at);
    return (uint32_t)crc;
}

/* The instruction takes three cycles but can start in each, so three chunks are summed side by side. */
CRC_TARGET static int64_t first_wrong_sum(const uint8_t *data, const Span *spans, int64_t count) {
    for (int64_t first = 0; first < count; first += 3) {
        uint64_t crc[3] = {0xFFFFFFFFu, 0xFFFFFFFFu, 0xFFFFFFFFu};
        const Span *span = spans + first;
        int64_t done = 0;
        if (count - first >= 3) {
            const uint8_t *a = data + span[0].offset, *b = data + span[1].offset, *c = data + span[2].offset;
            int64_t shared = least(span[0].size, least(span[1].size, span[2].size));
            for (; done + 8 <= shared; done += 8) {
                crc[0] = crc_word(crc[0], word_at(a + done));
                crc[1] = crc_word(crc[1], word_at(b + done));
                crc[2] = crc_word(crc[2], word_at(c + done));
            }
        }
        for (int64_t i = 0; i < least(3, count - first); i++)
            if (crc_of(crc[i], data + span[i].offset + done, span[i].size - done) != CRC_RESIDUE) return first + i;
    }
    return SOUND;
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data, given;
    long long size;
    int has_checksum;
    if (!PyArg_ParseTuple(arguments, "y*y*Lp", &data, &given, &size, &has_checksum)) return NULL;
    const Span *spans = given.buf;
    int64_t count = count_of(&given) / 2, inside = 0, wrong = SOUND;
    for (; inside < count; inside++) {
        Span span = spans[inside];
        if (span.offset < 0 || span.size < 0 || span.size > data.len - span.offset) break;
        if (size >= 0 && span.size != size) break;
    }
    /* Always without the GIL, since the bytes may have to come from a disk. */
    if (has_checksum) WITHOUT_GIL(LONG_WORK, wrong = first_wrong_sum(data.buf, spans, inside));
    PyBuffer_Release(&data);
    PyBuffer_Release(&given);
    return PyLong_FromLongLong(wrong == SOUND && inside < count ? inside : wrong);
}
#else
static int has_crc32c(void) { return 0; }
#endif

/* ---- Gather ---- */

/* Rows `start` to `stop` lie end to end at `address`. */
typedef struct {
    int64_t start, stop, address;
} Extent;

/* Rising extents. Those that may hold a row are `directory[b]` to `directory[b + 1]`, for b = (row - low) >> shift. */
typedef struct {
    const Extent *extents;
    int64_t count, row_bytes, low, high;
    int64_t *directory;
    int shift;
} Table;

/* The directory is built only if there are enough `lookups` to repay it. Free it after use. */
static Table table_of(const Py_buffer *extents, int64_t row_bytes, int64_t lookups) {
    Table table = {extents->buf, count_of(extents) / 3, row_bytes, 0, 0, NULL, 0};
    if (!table.count) return table;
    table.low = table.extents[0].start;
    table.high = table.extents[table.count - 1].stop;
    if (table.low < 0 || table.high <= table.low) table.low = table.high = 0;
    if (lookups < table.count || !table.high) return table;
    int64_t last = table.high - table.low - 1, most = least(16 * table.count, lookups);
    while (last >> table.shift >= most) table.shift++;
    int64_t buckets = (last >> table.shift) + 1, at = 0;
    table.directory = malloc((size_t)(buckets + 1) * sizeof(int64_t));
    if (!table.directory) return table;
    for (int64_t bucket = 0; bucket < buckets; bucket++) {
        while (table.extents[at].stop <= table.low + (bucket << table.shift)) at++;
        table.directory[bucket] = at;
    }
    table.directory[buckets] = table.count - 1;
    return table;
}

static inline const Extent *extent_of(const Table *table, int64_t row) {
    if (row < table->low || row >= table->high) return NULL;
    const Extent *extent = table->extents;
    int64_t count = table->count;
    if (table->directory) {
        const int64_t *bucket = table->directory + ((row - table->low) >> table->shift);
        extent += bucket[0];
        count = bucket[1] - bucket[0] + 1;
    }
    /* A binary search whose steps are arithmetic, since branches on shuffled rows are mispredicted. */
    for (; count > 2; count -= count / 2) extent += (extent[count / 2 - 1].stop <= row) * (count / 2);
    extent += (count > 1) & (extent->stop <= row);
    return extent->start <= row && row < extent->stop ? extent : NULL;
}

static inline const char *address_of(const Table *table, const Extent *extent, int64_t row) {
    return (const char *)(uintptr_t)extent->address + (row - extent->start) * table->row_bytes;
}

static inline void prefetch(const char *row, int64_t size) {
    for (int64_t at = 0; at < least(size, LINES_OF_A_ROW * LINE); at += LINE) __builtin_prefetch(row + at);
    if (size > 8) __builtin_prefetch(row + size - 1);
}

/* Inlined, so that the copy of a row of a constant size is a single move. */
static inline __attribute__((always_inline)) void copy_rows(char *out, const char **rows, int64_t count, int64_t size) {
    int64_t ahead = least(count, LINES_AHEAD / least(size / LINE + 1, LINES_AHEAD / 2));
    for (int64_t i = 0; i < ahead; i++) prefetch(rows[i], size);
    for (int64_t i = 0; i < count; i++) {
        if (i + ahead < count) prefetch(rows[i + ahead], size);
        memcpy(out + i * size, rows[i], (size_t)size);
    }
}

static int64_t take_rows(const Py_buffer *extents, int64_t size, const Py_buffer *rows, const int64_t *picks,
                         int64_t count, char *out) {
    Table table = table_of(extents, size, count);
    const int64_t *numbers = rows->buf;
    int64_t picked[ROWS_TOGETHER], wrong = SOUND;
    const char *found[ROWS_TOGETHER];
    for (int64_t first = 0; first < count && wrong == SOUND; first += ROWS_TOGETHER) {
        int64_t together = least(ROWS_TOGETHER, count - first);
        for (int64_t i = 0; i < together; i++) { /* a loop of its own, in which the cache misses overlap */
            int64_t pick = picks ? picks[first + i] : first + i;
            picked[i] = (uint64_t)pick < (uint64_t)count_of(rows) ? numbers[pick] : -1;
        }
        for (int64_t i = 0; i < together; i++) {
            const Extent *extent = extent_of(&table, picked[i]);
            if (!extent) {
                wrong = first + i;
                together = 0;
                break;
            }
            found[i] = address_of(&table, extent, picked[i]);
        }
        char *into = out + first * size;
        switch (size) {
            case 1: copy_rows(into, found, together, 1); break;
            case 2: copy_rows(into, found, together, 2); break;
            case 4: copy_rows(into, found, together, 4); break;
            case 8: copy_rows(into, found, together, 8); break;
            case 16: copy_rows(into, found, together, 16); break;
            default: copy_rows(into, found, together, size);
        }
    }
    free(table.directory);
    return wrong;
}

static PyObject *gather_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer extents, rows, picks, out;
    long long size;
    if (!PyArg_ParseTuple(arguments, "y*Ly*z*w*", &extents, &size, &rows, &picks, &out)) return NULL;
    int64_t count = count_of(picks.obj ? &picks : &rows), wrong = SOUND;
    int fits = size > 0 && count <= out.len / size;
    if (fits) WITHOUT_GIL(count * (size + LINE), wrong = take_rows(&extents, size, &rows, picks.buf, count, out.buf));
    PyBuffer_Release(&extents);
    PyBuffer_Release(&rows);
    PyBuffer_Release(&picks);
    PyBuffer_Release(&out);
    return fits ? PyLong_FromLongLong(wrong) : PyErr_Format(PyExc_ValueError, "The rows do not fit their memory.");
}

/* `count` rows from `start` on go to row `target` of the output. */
typedef struct {
    int64_t start, count, target;
} Run;

/* Returns 0 if the table lacks one of the rows. */
static int copy_run(const Table *table, Run run, char *out) {
    while (run.count > 0) {
        const Extent *extent = extent_of(table, run.start);
        if (!extent) return 0;
        int64_t count = least(run.count, extent->stop - run.start);
        memcpy(out, address_of(table, extent, run.start), (size_t)(count * table->row_bytes));
        out += count * table->row_bytes;
        run.start += count;
        run.count -= count;
    }
    return 1;
}

static int64_t take_runs(const Py_buffer *extents, int64_t size, const Py_buffer *given, const Py_buffer *padding,
                         const Py_buffer *out) {
    const Run *runs = given->buf;
    int64_t count = count_of(given) / 3, room = out->len / size, width = padding->len / size, done = 0;
    Table table = table_of(extents, size, count);
    for (; done < count; done++) {
        Run run = runs[done];
        if (run.count < 0 || run.target < 0 || (run.count > width ? run.count : width) > room - run.target) break;
        const Run *soon = runs + least(done + 4, count - 1);
        const Extent *extent = soon->count > 0 ? extent_of(&table, soon->start) : NULL;
        if (extent) prefetch(address_of(&table, extent, soon->start), least(soon->count, extent->stop - soon->start) * size);
        char *into = (char *)out->buf + run.target * size;
        if (!copy_run(&table, run, into)) break;
        if (run.count < width) memcpy(into + run.count * size, padding->buf, (size_t)((width - run.count) * size));
    }
    free(table.directory);
    return done < count ? done : SOUND;
}

static PyObject *gather_runs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer extents, runs, padding, out;
    long long size;
    if (!PyArg_ParseTuple(arguments, "y*Ly*z*w*", &extents, &size, &runs, &padding, &out)) return NULL;
    int64_t wrong = SOUND;
    if (size > 0) WITHOUT_GIL(out.len + runs.len, wrong = take_runs(&extents, size, &runs, &padding, &out));
    PyBuffer_Release(&extents);
    PyBuffer_Release(&runs);
    PyBuffer_Release(&padding);
    PyBuffer_Release(&out);
    return size > 0 ? PyLong_FromLongLong(wrong) : PyErr_Format(PyExc_ValueError, "The rows do not fit their memory.");
}

/* ---- The module ---- */

static PyObject *can_check(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyBool_FromLong(has_crc32c());
}

static PyMethodDef functions[] = {
#ifdef CRC_TARGET
    {"check", check, METH_VARARGS, "As in reference.py. Call it only if can_check()."},
#endif
    {"can_check", can_check, METH_NOARGS, "Whether this processor has the crc32c instruction."},
    {"gather_rows", gather_rows, METH_VARARGS, "As in reference.py."},
    {"gather_runs", gather_runs, METH_VARARGS, "As in reference.py."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) { return PyModuleDef_Init(&module); }
