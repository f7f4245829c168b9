/*
 * A ping-pong through pipes between two CPUs, the least that waking a sleeping process can take.
 *
 * Usage: pipe_lat CPU OTHER_CPU
 * Prints the median of half a round trip, in microseconds.
 */
#include <stdio.h>
#include <unistd.h>

#include "measure.h"

enum { TRIPS = 5000 };

int main(int argc, char **argv)
{
    static double times[TRIPS];
    int there[2], back[2];
    char message[8] = { 0 };

    if (argc != 3)
        errx(2, "usage: pipe_lat CPU OTHER_CPU");
    if (pipe(there) || pipe(back))
        err(1, "pipe");
    const pid_t echo = fork();
    if (echo < 0)
        err(1, "fork");
    pin(atoi(argv[echo ? 1 : 2]));
    close(echo ? back[1] : there[1]);
    if (!echo) {
        while (read(there[0], message, sizeof message) > 0 && write(back[1], message, sizeof message) > 0)
            ;
        return 0;
    }
    for (int i = 0; i < TRIPS; i++) {
        const double start = now_us();

        if (write(there[1], message, sizeof message) <= 0 || read(back[0], message, sizeof message) <= 0)
            errx(1, "the other process has gone");
        times[i] = (now_us() - start) / 2;
    }
    printf("%.4f\n", median(times, TRIPS));
    return 0;
}
