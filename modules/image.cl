// Kernels on row-major images, with one work-item for each pixel: dimension 0 is its row.

// Scales a square image of `side` pixels to the global size, by linear interpolation.
__kernel void enlarge(__global const float *src, __global float *dst, int side) {
    const int row = get_global_id(0), column = get_global_id(1), width = get_global_size(1);
    const float y = row * (side - 1.0f) / (get_global_size(0) - 1), x = column * (side - 1.0f) / (width - 1);
    const int top = min((int)y, side - 2), left = min((int)x, side - 2);
    const int corner = top * side + left;
    const float upper = mix(src[corner], src[corner + 1], x - left);
    const float lower = mix(src[corner + side], src[corner + side + 1], x - left);
    dst[row * width + column] = mix(upper, lower, y - top);
}

// The length of the gradient, times `scale`, of an image that covers the unit square.
__kernel void slope(__global const float *src, __global float *dst, float scale) {
    const int row = get_global_id(0), column = get_global_id(1);
    const int height = get_global_size(0), width = get_global_size(1);
    const int up = max(row - 1, 0), down = min(row + 1, height - 1);
    const int left = max(column - 1, 0), right = min(column + 1, width - 1);
    const float dy = (src[down * width + column] - src[up * width + column]) * (height - 1) / (down - up);
    const float dx = (src[row * width + right] - src[row * width + left]) * (width - 1) / (right - left);
    dst[row * width + column] = scale * sqrt(dx * dx + dy * dy);
}

// From black at 0, through red and yellow, to white at `brightest`.
__kernel void colour(__global const float *src, __global uchar4 *dst, float brightest) {
    const int pixel = get_global_id(0) * get_global_size(1) + get_global_id(1);
    const float level = 3.0f * pow(src[pixel] / brightest, 0.8f);
    dst[pixel] = convert_uchar4_sat(255.0f * (float4)(level, level - 1.0f, level - 2.0f, 1.0f));
}
