#define LIBRARY
#include "check.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static _Thread_local const char *last_file = "set-up";
static _Thread_local int last_line;
static _Thread_local char last_note[200];
static atomic_size_t payload;

#define FORMAT_INTO(buffer, format)                      \
    do {                                                 \
        va_list args;                                    \
        va_start(args, format);                          \
        vsnprintf(buffer, sizeof(buffer), format, args); \
        va_end(args);                                    \
    } while (0)

void mark_line(const char *file, int line)
{
    last_file = file;
    last_line = line;
}

void note(const char *format, ...)
{
    FORMAT_INTO(last_note, format);
}

void fail(const char *format, ...)
{
    char message[500], line[1000];

    FORMAT_INTO(message, format);
    /* One bare write, so that this works under the seccomp filter of the no-system-call case. */
    snprintf(line, sizeof(line), "%s:%d: %s [%s]\n", basename(last_file), last_line, message, last_note);
    _exit(write(STDERR_FILENO, line, strlen(line)) < 0 ? 2 : 1);
}

void check_equal(const char *what, long long actual, long long expected)
{
    if (actual != expected)
        fail("%s is %lld (%#llx), not %lld (%#llx)", what, actual, actual, expected, expected);
}

void *check_made(const char *what, void *object)
{
    if (!object)
        fail("%s failed: %s", what, strerror(errno));
    return object;
}

void explained(const char *format, ...)
{
    char phrases[500];

    FORMAT_INTO(phrases, format);
    dprintf(STDOUT_FILENO, "explained %s\n", phrases);
}

void logged(const char *format, ...)
{
    char phrases[500];

    FORMAT_INTO(phrases, format);
    dprintf(STDOUT_FILENO, "logged %s\n", phrases);
}

void expect_hazard(const char *format, ...)
{
    char phrases[500];

    FORMAT_INTO(phrases, format);
    dprintf(STDOUT_FILENO, "hazard %s\n", phrases);
}

void count_payload(size_t bytes)
{
    payload += bytes;
}

void report_payload(void)
{
    dprintf(STDOUT_FILENO, "payload %zu\n", (size_t)payload);
}

double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void sleep_ms(double milliseconds)
{
    long long ns = milliseconds * 1e6;
    struct timespec left = { .tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000 };

    while (nanosleep(&left, &left) && errno == EINTR)
        ;
}

void let_things_settle(void)
{
    sleep_ms(20);
}

void check_deadline(double start, const char *what)
{
    if (seconds() - start > DEADLINE_SECONDS)
        fail("timed out waiting for %s", what);
}

unsigned random_below(unsigned limit)
{
    static _Thread_local unsigned state = 1;

    return rand_r(&state) % limit;
}

uint8_t pattern_byte(size_t index, unsigned seed)
{
    /* The higher bits of the index take part, so that a misplaced packet or page shows. */
    return 1 + (index + 31 * (index >> 8) + 17 * (index >> 16) + seed) % 255;
}

/* Within a block a pattern counts up, so each block is a piece of one ramp. */
enum { BLOCK = 256 };
static uint8_t ramp[255 + BLOCK];

__attribute__((constructor)) static void make_ramp(void)
{
    for (size_t i = 0; i < sizeof(ramp); i++)
        ramp[i] = 1 + i % 255;
}

static size_t block_length(size_t start, size_t length)
{
    return length - start < BLOCK ? length - start : BLOCK;
}

void fill(void *bytes, size_t length, unsigned seed)
{
    for (size_t i = 0; i < length; i += BLOCK)
        memcpy((uint8_t *)bytes + i, ramp + pattern_byte(i, seed) - 1, block_length(i, length));
}

void check_pattern(const void *bytes, size_t length, unsigned seed)
{
    const uint8_t *found = bytes;
    size_t i = 0;

    while (i < length && !memcmp(found + i, ramp + pattern_byte(i, seed) - 1, block_length(i, length)))
        i += BLOCK;
    for (; i < length; i++)
        if (found[i] != pattern_byte(i, seed))
            fail("byte %zu of %zu is %#x, not %#x", i, length, found[i], pattern_byte(i, seed));
}

void check_zero(const void *bytes, size_t length)
{
    const uint8_t *found = bytes;

    for (size_t i = 0; i < length; i++)
        if (found[i])
            fail("byte %zu of %zu should be untouched, but is %#x", i, length, found[i]);
}

unsigned long setting(const char *name, unsigned long otherwise)
{
    const char *text = getenv(name);

    return text ? strtoul(text, NULL, 0) : otherwise;
}
