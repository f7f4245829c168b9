#include "check.h"

#include <stdlib.h>

// They straddle the libraries' changes of protocol: inline, copied, fragmented, and rendezvous.
static const int SIZES[] = { 0, 1, 8, 61, 1000, 4096, 8193, 65536 + 3, 300000, MIB };

static void exchange(int steps, int size)
{
    unsigned char *out = allocate(size), *in = allocate(size);
    MPI_Status status;
    int count;
    fill(out, size, rank, size);
    MPI_Sendrecv(out, size, MPI_BYTE, ahead(steps), 0, in, size + 1, MPI_BYTE, behind(steps), 0,
                 MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(count == size && in[size] == 0);
    CHECK(is_filled(in, size, behind(steps), size));
    note_arrival(behind(steps), size);
    free(out);
    free(in);
}

// More messages than a receive queue holds, which nobody expects yet, must still come in order.
static void burst(void)
{
    enum { MESSAGES = 600, TAG = 1 };
    static int numbers[MESSAGES];
    static MPI_Request sends[MESSAGES];
    for (int n = 0; n < MESSAGES; n++) {
        numbers[n] = n * ranks + rank;
        MPI_Isend(&numbers[n], 1, MPI_INT, ahead(ranks / 2), TAG, MPI_COMM_WORLD, &sends[n]);
    }
    for (int n = 0; n < MESSAGES; n++) {
        int number;
        MPI_Recv(&number, 1, MPI_INT, behind(ranks / 2), TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(number == n * ranks + behind(ranks / 2));
    }
    for (int n = 0; n < MESSAGES; n++)
        MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
}

// Every rank reaches every other, by synchronous sends that are probed for and matched by wildcard.
static void all_pairs(void)
{
    enum { SIZE = 2000, TAG = 2 };
    unsigned char out[SIZE], in[SIZE];
    MPI_Request *sends = allocate(ranks * sizeof(MPI_Request));
    bool *heard = allocate(ranks);
    fill(out, SIZE, rank, TAG);
    for (int other = 0; other < ranks; other++)
        MPI_Issend(out, SIZE, MPI_BYTE, other, TAG, MPI_COMM_WORLD, &sends[other]);
    for (int n = 0; n < ranks; n++) {
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &status);
        int author = status.MPI_SOURCE;
        MPI_Recv(in, SIZE, MPI_BYTE, author, TAG, MPI_COMM_WORLD, &status);
        CHECK(!heard[author] && is_filled(in, SIZE, author, TAG));
        heard[author] = true;
        note_arrival(author, SIZE);
    }
    for (int other = 0; other < ranks; other++)
        MPI_Wait(&sends[other], MPI_STATUS_IGNORE);
    free(sends);
    free(heard);
}

// A column of a matrix lands in the next column, and its neighbours stay as they were.
static void strided(void)
{
    enum { ROWS = 5000, TAG = 3 };
    int(*matrix)[3] = allocate(ROWS * sizeof *matrix);
    MPI_Datatype column;
    MPI_Type_vector(ROWS, 1, 3, MPI_INT, &column);
    MPI_Type_commit(&column);
    for (int row = 0; row < ROWS; row++)
        matrix[row][0] = row * ranks + rank;
    MPI_Sendrecv(&matrix[0][0], 1, column, ahead(1), TAG, &matrix[0][1], 1, column, behind(1), TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int row = 0; row < ROWS; row++)
        CHECK(matrix[row][0] == row * ranks + rank && matrix[row][1] == row * ranks + behind(1) &&
              matrix[row][2] == 0);
    note_arrival(behind(1), ROWS * sizeof(int));
    MPI_Type_free(&column);
    free(matrix);
}

void point_to_point(void)
{
    for (size_t n = 0; n < COUNT(SIZES); n++) {
        exchange(1, SIZES[n]);
        exchange(ranks / 2, SIZES[n]);
    }
    burst();
    all_pairs();
    strided();
    MPI_Barrier(MPI_COMM_WORLD);
}
