/* Plays one recorded job, with real memory and no computing.
 *
 *   replaycc [-c SOURCE] -o TARGET
 *
 * TARGET.steps holds the microseconds of a step, and then the KiB to hold in each step. Time is
 * counted in steps, so a stopped job makes no progress. A step includes the CPU time of its page
 * faults, as it did in the recording. SOURCE is there only to be seen.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const long MOST_BYTES = 1L << 36;

static int fail(const char *path) {
    perror(path);
    return 1;
}

int main(int argc, char **argv) {
    const char *target = argv[argc - 1];
    char path[4096];
    long step_us, kib, held = 0, page = sysconf(_SC_PAGESIZE);
    snprintf(path, sizeof path, "%s.steps", target);
    FILE *steps = fopen(path, "r");
    if (!steps || fscanf(steps, "%ld", &step_us) != 1) return fail(path);
    FILE *out = fopen(target, "w");
    if (!out) return fail(target);

    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *heap = mmap(0, MOST_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (heap == MAP_FAILED) return fail("mmap");
    madvise(heap, MOST_BYTES, MADV_NOHUGEPAGE);
    while (fscanf(steps, "%ld", &kib) == 1) {
        clock_t began = clock();
        long wanted = kib * 1024 / page * page;
        if (wanted < held) madvise(heap + wanted, held - wanted, MADV_DONTNEED);
        for (long at = held; at < wanted; at += page) ((volatile char *)heap)[at] = 1;
        held = wanted;
        long left_us = step_us - (clock() - began) * 1000000 / CLOCKS_PER_SEC;
        if (left_us > 0) usleep(left_us);
    }
    return fputs("done\n", out) < 0 || fclose(out) ? fail(target) : 0;
}
