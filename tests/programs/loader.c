// Opens the library that its argument names, and calls its function `run`.
#include <dlfcn.h>

int main(int argc, char **argv) { return ((int (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "run"))(); }
