/* Where the calls are made: in handlers and in children, and while the same calls are under way. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "../../support/c/lib/case.h"
#include "calls.h"

/* glibc lets a program replace its allocator by defining these. The ones here only watch. */
/* NOLINTBEGIN(bugprone-reserved-identifier): they are glibc's names. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier) */

static _Thread_local bool forbids_malloc;

static void note_allocation(void)
{
    if (forbids_malloc) {
        forbids_malloc = false;
        fail("a call that must be async-signal-safe used the allocator");
    }
}

void *malloc(size_t size)
{
    note_allocation();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    note_allocation();
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    note_allocation();
    return __libc_realloc(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    note_allocation();
    *block = __libc_memalign(alignment, size);
    return *block ? 0 : ENOMEM;
}

void free(void *block)
{
    note_allocation();
    __libc_free(block);
}

static atomic_int handled;

static void handle(int signal)
{
    int before = errno;

    (void)signal;
    forbids_malloc = true;
    make_calls();
    forbids_malloc = false;
    handled++;
    errno = before;
}

static void on_alarm(void (*handler)(int), int flags)
{
    OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART | flags },
                 NULL));
}

static void alarm_within(unsigned microseconds)
{
    OK(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 1 + random_below(microseconds) },
                 NULL));
}

/* The stack has the traditional SIGSTKSZ, 8 KiB, beside the kernel's frame. Below it nothing is mapped. */
SOLO(without_malloc)
{
    const size_t page = sysconf(_SC_PAGESIZE), size = sysconf(_SC_MINSIGSTKSZ) + 8 * KiB;
    uint8_t *stack = map_zeroes(page + size);

    (void)s;
    OK(mprotect(stack, page, PROT_NONE));
    OK(sigaltstack(&(stack_t){ .ss_sp = stack + page, .ss_size = size }, NULL));
    prepare_calls();
    on_alarm(handle, SA_ONSTACK);
    OK(raise(SIGALRM));
    EQUAL(handled, 1);
}

SOLO(interrupting_themselves)
{
    (void)s;
    prepare_calls();
    on_alarm(handle, 0);
    for (int round = 0; round < 300; round++) {
        alarm_within(2000);
        while (handled == round)
            make_calls();
    }
}

static atomic_bool is_over;

static void *keep_calling(void *unused)
{
    while (!is_over)
        make_calls();
    return unused;
}

/* _Fork runs no atfork handlers. */
SOLO(after_fork)
{
    pthread_t thread;

    (void)s;
    prepare_calls();
    OK(pthread_create(&thread, NULL, keep_calling, NULL));
    for (int round = 0; round < 100; round++) {
        pid_t child = round % 2 ? fork() : _Fork();

        if (!child) {
            handle(0);
            _exit(0);
        }
        expect_exit_success(child);
    }
    is_over = true;
    OK(pthread_join(thread, NULL));
}

static int device;

static void close_device(int signal)
{
    (void)signal;
    forbids_malloc = true;
    OK(close(device));
    _exit(0);
}

/* As a handler does that closes every descriptor, and then starts the program afresh. */
SOLO(closing_a_busy_device)
{
    for (int round = 0; round < 50; round++) {
        pid_t child = fork();

        if (!child) {
            s = new_side(s->host, s->type);
            open_side(s);
            connect_locally(s, s);
            device = s->context->cmd_fd;
            on_alarm(close_device, 0);
            for (alarm_within(500);;)
                perform(s, IBV_WR_RDMA_WRITE, .length = 64, .remote_offset = 64);
        }
        expect_exit_success(child);
    }
}
