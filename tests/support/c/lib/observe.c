/* What /proc and /sys say. */
#define LIBRARY
#include <dirent.h>
#include <time.h>

#include "case.h"

static const char *proc_path(pid_t pid, const char *name)
{
    static _Thread_local char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return path;
}

static long count_entries(const char *path)
{
    DIR *folder = MADE(opendir(path));
    long count = 0;

    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static long count_lines(const char *path)
{
    FILE *file = MADE(fopen(path, "r"));
    long count = 0;

    for (int c; (c = getc(file)) != EOF;)
        count += c == '\n';
    fclose(file);
    return count;
}

static unsigned long long scan_number(const char *path, const char *format)
{
    FILE *file = MADE(fopen(path, "r"));
    unsigned long long number;

    EQUAL(fscanf(file, format, &number), 1);
    fclose(file);
    return number;
}

/* Pages of the executable are left out: they come in whenever some rare path first runs. */
static long resident_data_kib(pid_t pid)
{
    FILE *status = MADE(fopen(proc_path(pid, "status"), "r"));
    char line[256];
    long total = 0;

    while (fgets(line, sizeof(line), status))
        if (!strncmp(line, "RssAnon:", 8) || !strncmp(line, "RssShmem:", 9))
            total += strtol(strchr(line, ':') + 1, NULL, 10);
    fclose(status);
    CHECK(total > 0);
    return total;
}

struct holdings holdings_of(pid_t pid)
{
    struct holdings held;

    held.resident_kib = resident_data_kib(pid);
    held.descriptors = count_entries(proc_path(pid, "fd"));
    held.mappings = count_lines(proc_path(pid, "maps"));
    held.threads = count_entries(proc_path(pid, "task"));
    return held;
}

double cpu_seconds_of(pid_t pid)
{
    clockid_t clock;
    struct timespec used;

    OK(clock_getcpuclockid(pid, &clock));
    OK(clock_gettime(clock, &used));
    return used.tv_sec + used.tv_nsec / 1e9;
}

pid_t daemon_pid(void)
{
    pid_t pid = atoi(MADE(getenv("TEST_DAEMON_PID")));

    CHECK(pid > 1);
    return pid;
}

uint64_t port_counter(const char *name)
{
    char path[128];

    snprintf(path, sizeof(path), "/sys/class/infiniband/hca0/ports/1/counters/%s", name);
    return scan_number(path, "%llu");
}

void expect_flat(const char *who, pid_t pid, struct holdings before, long slack_mappings, long slack_kib)
{
    struct holdings now;

    WAIT_UNTIL(
        (now = holdings_of(pid),
         note("%s went from %ld KiB, %ld descriptors, %ld mappings and %ld threads to %ld, %ld, %ld and %ld",
              who, before.resident_kib, before.descriptors, before.mappings, before.threads, now.resident_kib,
              now.descriptors, now.mappings, now.threads),
         now.descriptors <= before.descriptors && now.threads <= before.threads &&
             now.mappings <= before.mappings + slack_mappings &&
             now.resident_kib <= before.resident_kib + slack_kib));
}

char thread_state(pid_t thread_id)
{
    char path[64], state = 0;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread_id);
    file = MADE(fopen(path, "r"));
    EQUAL(fscanf(file, "%*d (%*[^)]) %c", &state), 1);
    fclose(file);
    return state;
}
