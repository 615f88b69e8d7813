__kernel void clip(__global const float *raw, __global float *clipped, float ceiling) {
    const size_t point = get_global_id(0);
    clipped[point] = clamp(raw[point], -ceiling, ceiling);
}
