// The kernels that `iel profile` times on every device. Together they span the static features,
// so that a model can price a kernel it has not seen. Every size is a power of two.

// Memory, coalesced.
__kernel void copy(__global const float *from, __global float *to) {
    size_t i = get_global_id(0);
    to[i] = from[i];
}

__kernel void triad(__global const float4 *x, __global const float4 *y, __global float4 *z, float scale) {
    size_t i = get_global_id(0);
    z[i] = x[i] + scale * y[i];
}

__kernel void smooth(__global const float *from, __global float *to, int width, int height, int radius) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            sum += from[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    to[y * width + x] = sum / ((2 * radius + 1) * (2 * radius + 1));
}

// Memory, scattered.
__kernel void gather(__global const float *from, __global float *to, uint n, int reads) {
    uint i = get_global_id(0), place = i;
    float sum = 0;
    for (int read = 0; read < reads; read++) {
        place = place * 1664525u + 1013904223u;
        sum += from[(place >> 8) & (n - 1)];
    }
    to[i] = sum;
}

// Arithmetic.
__kernel void polynomial(__global const float *from, __global float *to, int degree) {
    size_t i = get_global_id(0);
    float x = from[i] * 0.5f, sum = 1;
    for (int power = 0; power < degree; power++)
        sum = sum * x + 0.25f;
    to[i] = sum;
}

__kernel void waves(__global const float *from, __global float *to, int terms) {
    size_t i = get_global_id(0);
    float x = from[i], sum = 0;
    for (int term = 1; term <= terms; term++)
        sum += sin(x * term) * exp(-x) / sqrt(x + term);
    to[i] = sum;
}

// Comparisons.
__kernel void hailstone(__global uint *peaks, int steps) {
    uint i = get_global_id(0), value = i + 1, peak = 0;
    for (int step = 0; step < steps; step++) {
        value = value % 2 == 0 ? value / 2 : 3 * value + 1;
        if (value > peak)
            peak = value;
    }
    peaks[i] = peak;
}

// Arithmetic and memory together.
__kernel void product(__global const float *a, __global const float *b, __global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// Local memory.
__kernel void diffuse(__global const float *from, __global float *to, __local float *ring, int rounds) {
    int i = get_local_id(0), size = get_local_size(0);
    ring[i] = from[get_global_id(0)];
    for (int turn = 0; turn < rounds; turn++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        float mean = 0.5f * (ring[(i + 1) % size] + ring[(i + size - 1) % size]);
        barrier(CLK_LOCAL_MEM_FENCE);
        ring[i] = mean;
    }
    to[get_global_id(0)] = ring[i];
}

// Atomic operations.
__kernel void histogram(__global const uint *values, __global uint *bins, int passes) {
    uint value = values[get_global_id(0)];
    for (int pass = 0; pass < passes; pass++)
        atomic_inc(&bins[(value + pass) % 256]);
}
