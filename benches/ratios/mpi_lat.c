/*
 * An MPI ping-pong of 8 bytes between two ranks.
 *
 * Usage: mpi_lat CPU OTHER_CPU TRIPS
 * Prints the mean of half a round trip, in microseconds.
 */
#include <mpi.h>
#include <stdio.h>

#include "measure.h"

static void bounce(int rank, long trips)
{
    for (long i = 0, message; i < 2 * trips; i++)
        if (i % 2 == rank)
            MPI_Send(&i, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD);
        else if (MPI_Recv(&message, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) || message != i)
            errx(1, "message %ld is wrong", i);
}

int main(int argc, char **argv)
{
    int rank;

    if (argc != 4)
        errx(2, "usage: mpi_lat CPU OTHER_CPU TRIPS");
    const long trips = atol(argv[3]);

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pin(atoi(argv[1 + rank]));
    bounce(rank, trips / 10);
    const double start = now_us();

    bounce(rank, trips);
    if (rank == 0)
        printf("%.4f\n", (now_us() - start) / 2 / trips);
    return MPI_Finalize();
}
