// A library that makes storage slow for the process that preloads it. Files are written at SLOW_DISK_RATE bytes a
// second, if that is set. After the first SLOW_DISK_PAUSE_AT bytes, writes wait until the file SLOW_DISK_GATE exists.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t write(int descriptor, const void *bytes, size_t len) {
  static long written;
  struct stat file;
  if (!fstat(descriptor, &file) && S_ISREG(file.st_mode)) {
    for (int waited = 0; written >= atol(getenv("SLOW_DISK_PAUSE_AT")) && waited < 12000; waited++) {
      if (!access(getenv("SLOW_DISK_GATE"), F_OK)) break;
      usleep(10000);
    }
    written += len;
    if (getenv("SLOW_DISK_RATE")) usleep(len * 1000000 / atol(getenv("SLOW_DISK_RATE")));
  }
  return syscall(SYS_write, descriptor, bytes, len);
}

// A short write is allowed, and lets a pause begin in the middle.
ssize_t writev(int descriptor, const struct iovec *parts, int count) {
  return write(descriptor, parts->iov_base, parts->iov_len);
}
