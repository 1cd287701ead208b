/* Preloaded, this stands in for a cloud volume: each disk sync takes SLOW_FSYNC_US microseconds longer.
 * It also counts the syncs, in the first 8 bytes of the file SLOW_FSYNC_COUNTER, because a program that
 * clears its environment or bypasses the C library would otherwise escape the delay unnoticed. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long microseconds;
static uint64_t *counter;

/* At load, while the program still has its environment and its privileges. */
__attribute__((constructor)) static void set_up(void) {
    const char *setting = getenv("SLOW_FSYNC_US"), *path = getenv("SLOW_FSYNC_COUNTER");
    microseconds = setting ? atol(setting) : 2000;
    int file = path ? open(path, O_RDWR) : -1;
    if (file < 0) return;
    void *shared = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared != MAP_FAILED) counter = shared;
    close(file);
}

static int sync_slowly(long call, int file) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (microseconds > 0 && nanosleep(&left, &left) < 0 && errno == EINTR) continue;
    if (counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    return syscall(call, file);
}

int fsync(int file) { return sync_slowly(SYS_fsync, file); }
int fdatasync(int file) { return sync_slowly(SYS_fdatasync, file); }
