__kernel void scale(__global float *v) { v[get_global_id(0)] *= FACTOR; }
