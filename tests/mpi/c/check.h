// An MPI program that checks every result. Any wrong one aborts the job.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define MIB (1 << 20)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

extern int rank, ranks;

void check(bool holds, const char *condition, const char *file, int line);

// Zeroed memory. The job ends if there is none.
void *allocate(size_t size);

// Bytes that differ with the author, the topic and the place.
void fill(unsigned char *bytes, size_t size, int author, int topic);
bool is_filled(const unsigned char *bytes, size_t size, int author, int topic);

// Notes a payload that has come from a rank. It had to enter by a port if that rank is on another host.
void note_arrival(int author, size_t size);

// The ranks that many steps further round the ring, and back.
int ahead(int steps);
int behind(int steps);

void point_to_point(void);
void collectives(void);
void one_sided(void);
