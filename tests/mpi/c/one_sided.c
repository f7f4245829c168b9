#include "check.h"

#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 10 };

struct exposed {
    long sum, tickets, winner, guarded;
    unsigned char bytes[MIB];
};

#define AT(field) offsetof(struct exposed, field)

// The target takes part, through fences.
static void put(MPI_Win window, struct exposed *mine, int size)
{
    unsigned char *out = allocate(size);
    fill(out, size, rank, size);
    MPI_Win_fence(0, window);
    MPI_Put(out, size, MPI_BYTE, ahead(ranks / 2), AT(bytes), size, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(is_filled(mine->bytes, size, behind(ranks / 2), size));
    note_arrival(behind(ranks / 2), size);
    free(out);
}

// The target takes no part. What it holds is what this rank has put there.
static void get(MPI_Win window, int size)
{
    unsigned char *in = allocate(size);
    int target = ahead(ranks / 2);
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    MPI_Get(in, size, MPI_BYTE, target, AT(bytes), size, MPI_BYTE, window);
    MPI_Win_unlock(target, window);
    CHECK(is_filled(in, size, rank, size));
    note_arrival(target, size);
    MPI_Barrier(MPI_COMM_WORLD);
    free(in);
}

static long total_of(long term)
{
    long total;
    MPI_Allreduce(&term, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

// Every rank contends for rank 0's words.
static void atomics(MPI_Win window)
{
    const long one = 1, nobody = 0, me = rank + 1, all_tickets = ROUNDS * ranks;
    long ticket, tickets = 0, earlier;
    MPI_Win_lock_all(0, window);
    MPI_Compare_and_swap(&me, &nobody, &earlier, MPI_LONG, 0, AT(winner), window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(&me, 1, MPI_LONG, 0, AT(sum), 1, MPI_LONG, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, AT(tickets), MPI_SUM, window);
        MPI_Win_flush(0, window);
        tickets += ticket;
    }
    MPI_Win_unlock_all(window);
    CHECK(total_of(earlier == nobody) == 1);
    CHECK(total_of(tickets) == all_tickets * (all_tickets - 1) / 2);
}

// An update is lost unless the lock excludes.
static void increment_under_lock(MPI_Win window)
{
    long value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&value, 1, MPI_LONG, 0, AT(guarded), 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    value++;
    MPI_Put(&value, 1, MPI_LONG, 0, AT(guarded), 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void use(MPI_Win window, struct exposed *mine)
{
    static const int sizes[] = { 3, 5000, MIB };
    memset(mine, 0, sizeof *mine);
    for (size_t n = 0; n < COUNT(sizes); n++) {
        put(window, mine, sizes[n]);
        MPI_Barrier(MPI_COMM_WORLD);
        get(window, sizes[n]);
    }
    atomics(window);
    increment_under_lock(window);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        CHECK(mine->sum == ROUNDS * ranks * (ranks + 1) / 2);
        CHECK(mine->tickets == ROUNDS * ranks);
        CHECK(mine->winner >= 1 && mine->winner <= ranks);
        CHECK(mine->guarded == ranks);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
}

void one_sided(void)
{
    MPI_Win window;
    struct exposed *mine = allocate(sizeof *mine);
    MPI_Win_create(mine, sizeof *mine, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    use(window, mine);
    free(mine);

    MPI_Win_allocate(sizeof *mine, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &window);
    use(window, mine);
}
