/* Calls of libc that do not concern the fabric pass through the library. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "../../support/c/lib/case.h"

SOLO(other_calls_pass_through)
{
    int ends[2];
    char byte;

    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
    errno = EDOM;
    OK(pipe(ends));
    EQUAL(write(ends[1], "x", 1), 1);
    EQUAL(read(ends[0], &byte, 1), 1);
    OK(close(ends[1]));
    OK(close(open("/dev/null", O_RDWR)));
    OK(access("/", F_OK));
    EQUAL(errno, EDOM);
    CHECK(write(ends[1], "x", 1) == -1 && errno == EBADF);
    CHECK(open("/sys/class/infiniband/absent", O_RDONLY) == -1 && errno == ENOENT);

    /* The number of a closed device descriptor means nothing to the library any more. */
    struct ibv_context *second = open_device("hca0");
    const int number = second->cmd_fd;

    OK(pipe(ends));
    OK(ibv_close_device(second));
    EQUAL(dup2(ends[1], number), number);
    EQUAL(write(number, "y", 1), 1);
    CHECK(read(ends[0], &byte, 1) == 1 && byte == 'y');
}

#define KEEPS_DLERROR(call) (CHECK(!dlopen("/absent/library.so", RTLD_NOW)), CHECK(call), CHECK(dlerror()))

/* A hook that looked up libc's function on its first call would clear the program's pending error. */
SOLO(pending_dlerror_survives_other_calls)
{
    struct stat status;
    struct dirent **entries;
    glob_t matches;

    connect_locally(s, s);
    KEEPS_DLERROR(!access("/", F_OK));
    KEEPS_DLERROR(!faccessat(AT_FDCWD, "/", F_OK, 0));
    KEEPS_DLERROR(!lstat("/", &status));
    KEEPS_DLERROR(!fstatat(AT_FDCWD, "/sys/class/infiniband/hca0", &status, 0));
    KEEPS_DLERROR(realpath("/sys/class/infiniband/hca0", NULL));
    KEEPS_DLERROR(scandir("/sys/class/infiniband", &entries, NULL, NULL) > 0);
    KEEPS_DLERROR(!glob("/*", 0, NULL, &matches));
    KEEPS_DLERROR(!chdir("/"));
    KEEPS_DLERROR(!close(dup(STDOUT_FILENO)));
}

/* libc's glob reads folders by calls of its own, which no other hook sees. */
SOLO(sysfs_is_seen_by_glob)
{
    glob_t matches;

    OK(glob("/sys/class/infiniband/*/ports/*/lid", 0, NULL, &matches));
    EQUAL(matches.gl_pathc, 1);
    OK(strcmp(matches.gl_pathv[0], "/sys/class/infiniband/hca0/ports/1/lid"));
    globfree(&matches);
    (void)s;
}
