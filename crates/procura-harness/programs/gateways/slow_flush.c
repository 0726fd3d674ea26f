/* Preloaded into a server: each flush is made, and then returns 2 ms late. */
#include <sys/syscall.h>
#include <unistd.h>

static int flush(long call, int file) {
    long result = syscall(call, file);
    usleep(2000);
    return (int)result;
}

int fsync(int file) { return flush(SYS_fsync, file); }

int fdatasync(int file) { return flush(SYS_fdatasync, file); }
