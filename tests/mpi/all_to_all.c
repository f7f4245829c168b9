/*
 * Three all-to-alls of 4 KiB, of which the first makes the connections.
 *
 * Prints the slowest rank's time for the first, in seconds.
 */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 1024, ROUNDS = 3 };

static unsigned word(unsigned from, unsigned to, unsigned index, unsigned round)
{
    return ((from * 1021 + to) * WORDS + index) * ROUNDS + round;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    double first = 0, slowest;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const unsigned count = ranks * WORDS;
    unsigned *out = calloc(count, sizeof(*out)), *in = calloc(count, sizeof(*in));
    const double start = MPI_Wtime();

    if (!out || !in)
        err(1, "calloc");
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned i = 0; i < count; i++)
            out[i] = word(rank, i / WORDS, i % WORDS, round);
        MPI_Alltoall(out, WORDS, MPI_UNSIGNED, in, WORDS, MPI_UNSIGNED, MPI_COMM_WORLD);
        first = round ? first : MPI_Wtime() - start;
        for (unsigned i = 0; i < count; i++)
            if (in[i] != word(i / WORDS, rank, i % WORDS, round))
                errx(1, "word %u of round %u is wrong", i, round);
    }
    MPI_Reduce(&first, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%.3f\n", slowest);
    free(out);
    free(in);
    return MPI_Finalize();
}
