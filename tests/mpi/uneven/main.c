// Rank r sends (r + 1) * 128 KiB to each other rank s, and s * 32 KiB more, so that no pair is like its
// reverse. Then each rank of the first half sends 32 MiB to its match in the second, all at once.
#include <mpi.h>
#include <stdlib.h>

enum { LARGE = 32 << 20 };

static int bytes(int from, int to)
{
    return ((from + 1) << 17) + (to << 15);
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char *buffer = calloc(1, LARGE);
    if (!buffer)
        abort();
    for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        MPI_Sendrecv(buffer, bytes(rank, to), MPI_BYTE, to, 0, buffer + LARGE / 2, bytes(from, rank),
                     MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < ranks / 2)
        MPI_Send(buffer, LARGE, MPI_BYTE, rank + ranks / 2, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer, LARGE, MPI_BYTE, rank - ranks / 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free(buffer);
    return MPI_Finalize();
}
