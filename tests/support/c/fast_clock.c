/*
 * A preloaded gettimeofday that runs 50 times too fast.
 *
 * For each message size, perftest spins for up to half a second by this clock to calibrate its own.
 * That is nearly all of a short run's time. The tests do not judge the figures that it then prints,
 * and softib does not use this clock.
 */
#include <stdint.h>
#include <sys/time.h>
#include <time.h>

enum { SPEED_UP = 50 };

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    struct timespec now;

    (void)zone;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t us = (int64_t)now.tv_sec * 1000000 * SPEED_UP + (int64_t)now.tv_nsec * SPEED_UP / 1000;
    time->tv_sec = us / 1000000;
    time->tv_usec = us % 1000000;
    return 0;
}
