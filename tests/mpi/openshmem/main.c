/* Each PE puts to its neighbour's static data and heap, and all add to one counter. It prints what Job::read
 * takes. */
#include <shmem.h>
#include <stdio.h>
#include <unistd.h>

#define WORDS 4096

static long in_data[WORDS], counter;

static long word(int pe, int index)
{
    return 1000000L * (pe + 1) + index;
}

int main(void)
{
    long own[WORDS];
    char host[64] = "";
    int wrong = 0;

    shmem_init();
    const int pe = shmem_my_pe(), count = shmem_n_pes(), next = (pe + 1) % count;
    long *in_heap = shmem_malloc(sizeof(own));

    for (int index = 0; index < WORDS; index++)
        own[index] = word(next, index);
    shmem_barrier_all();
    shmem_long_put(in_data, own, WORDS, next);
    shmem_long_put(in_heap, own, WORDS, next);
    shmem_long_atomic_fetch_add(&counter, 1, count - 1);
    shmem_barrier_all();

    for (int index = 0; index < WORDS; index++)
        wrong += in_data[index] != word(pe, index) || in_heap[index] != word(pe, index);
    wrong += counter != (pe == count - 1 ? count : 0);
    gethostname(host, sizeof(host) - 1);
    printf("rank %d of %d on %s %s, %zu bytes\n", pe, count, host, wrong ? "FAILED" : "passed",
           2 * sizeof(own));
    fflush(stdout);
    shmem_free(in_heap);
    shmem_finalize();
    return wrong != 0;
}
