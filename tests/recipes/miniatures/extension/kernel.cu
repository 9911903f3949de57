#include <cusparse.h>
#include <torch.h>

__global__ void clear(float* values) { values[0] = 0; }
