/* Assertions, deadlines and byte patterns. Any failure ends the program with a message. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH(item, array) for (typeof(&(array)[0]) item = (array); item < (array) + COUNT(array); item++)
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))
#define KiB 1024u
#define MiB (1024u * KiB)

/* A failure names the line of the case that ran last, and the last note. */
void mark_line(const char *file, int line);
#ifdef LIBRARY
#define HERE ((void)0)
#else
#define HERE mark_line(__FILE__, __LINE__)
#endif
void note(const char *format, ...) PRINTF(1);
_Noreturn void fail(const char *format, ...) PRINTF(1);

void check_equal(const char *what, long long actual, long long expected);
void *check_made(const char *what, void *object);

#define CHECK(condition) (HERE, (condition) ? (void)0 : fail("not true: %s", #condition))
#define EQUAL(actual, expected) (HERE, check_equal(#actual, (actual), (expected)))
#define OK(call) EQUAL(call, 0)
/* For calls that return an object, or NULL and an errno. */
#define MADE(call) (HERE, (typeof(call))check_made(#call, (call)))
#define NOT_MADE(call, error) (errno = 0, CHECK(!(call)), check_equal("errno of " #call, errno, (error)))
/* For calls that return -1 and an errno. */
#define FAILS(call, error) (errno = 0, EQUAL(call, -1), check_equal("errno of " #call, errno, (error)))

/* A number that the Rust side gives in the environment. */
unsigned long setting(const char *name, unsigned long otherwise);
/* Whether the device is to have Soft-RoCE's limits and answers, and not mlx5's. */
#define is_lenient() (setting("TEST_LENIENT", 0) != 0)

/* Asks the Rust side to find a failure in `softib log` with all these phrases, which '|' separates. */
void explained(const char *format, ...) PRINTF(1);
/* The same for an event, which is no failure. */
void logged(const char *format, ...) PRINTF(1);
/* The same for a hazard. A case that expects none must draw none. */
void expect_hazard(const char *format, ...) PRINTF(1);

/* Tallies payload known to have arrived, which the Rust side then looks for in the port counters. */
void count_payload(size_t bytes);
void report_payload(void);

double seconds(void);
void sleep_ms(double milliseconds);
/* Long enough that something which should not happen, but does, will usually have happened. */
void let_things_settle(void);

/* The deadline only catches hangs, so it leaves room for a loaded machine. */
#define DEADLINE_SECONDS 40
void check_deadline(double start, const char *what);
#define SPIN_UNTIL(condition) \
    for (double start_ = (HERE, seconds()); !(condition); check_deadline(start_, #condition))
#define WAIT_UNTIL(condition) \
    SPIN_UNTIL(condition)     \
    sleep_ms(0.2)

/* The same sequence in every run. */
unsigned random_below(unsigned limit);

/* A pattern holds no zero, and differs in every byte from those of neighbouring seeds. */
uint8_t pattern_byte(size_t index, unsigned seed);
void fill(void *bytes, size_t length, unsigned seed);
void check_pattern(const void *bytes, size_t length, unsigned seed);
void check_zero(const void *bytes, size_t length);

#ifndef LIBRARY
#define check_pattern(...) (HERE, check_pattern(__VA_ARGS__))
#define check_zero(...) (HERE, check_zero(__VA_ARGS__))
#endif
