#include <torch.h>

extern "C" int answer() { return 42; }
