// The source of the images beside it, which `build.sh` makes.
struct Pair { char a; short b; };
struct alignas(16) Large { float x[1500]; };
struct alignas(64) Aligned { float x[16]; };

extern "C" __global__ void mixed(char a, double b, Pair p, int *q, float4 v) { *q = a + b + p.b + v.x; }
extern "C" __global__ void large(int *q, Large b) { *q = b.x[q[1]]; }
extern "C" __global__ void aligned(int *q, const __grid_constant__ Aligned m) { *q = m.x[q[1]]; }
extern "C" __global__ void none() {}
