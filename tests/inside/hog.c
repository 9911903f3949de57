/* A job that takes real memory and writes its output in two halves.
 *
 *   hog OUT MIB MILLISECONDS [GATE]     `-o` may come before OUT.
 *
 * It grows to MIB over the time given, and then waits until the file GATE exists.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 20 };

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "-o")) argv++, argc--;
    FILE *out = argc > 3 ? fopen(argv[1], "w") : NULL;
    if (!out) return 2;
    fputs("begin ", out);
    fflush(out);
    size_t step = ((size_t)atol(argv[2]) << 20) / STEPS;
    for (int i = 0; i < STEPS; i++) {
        volatile char *block = malloc(step + 1);
        for (size_t at = 0; at < step; at += 4096) block[at] = 1;
        usleep(atol(argv[3]) * 1000 / STEPS);
    }
    while (argc > 4 && access(argv[4], F_OK)) usleep(20000);
    fputs("end\n", out);
    return fclose(out) != 0;
}
