// What OpenCL C predefines, for libclang, whose wheel has no headers. Clang itself declares the
// built-in functions. Nothing here is ever compiled for a device.

// libclang has no call that tells a kernel from a helper function, but it does show annotations.
#define __kernel __kernel __attribute__((annotate("kernel")))
#define kernel __kernel

// Clang declares `vload4`, `sincos` and the newer atomics only for the features that are named here.
#if __OPENCL_C_VERSION__ < 200
#define __opencl_c_named_address_space_builtins 1
#else
#define __opencl_c_generic_address_space 1
#define __opencl_c_atomic_order_seq_cst 1
#define __opencl_c_atomic_scope_device 1
#define __opencl_c_work_group_collective_functions 1
#endif

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;

#define IEL_VECTOR(type, lanes) \
    typedef type type##lanes __attribute__((ext_vector_type(lanes)));
#define IEL_TYPE(type) \
    IEL_VECTOR(type, 2) IEL_VECTOR(type, 3) IEL_VECTOR(type, 4) IEL_VECTOR(type, 8) IEL_VECTOR(type, 16)
IEL_TYPE(char) IEL_TYPE(uchar) IEL_TYPE(short) IEL_TYPE(ushort)
IEL_TYPE(int) IEL_TYPE(uint) IEL_TYPE(long) IEL_TYPE(ulong) IEL_TYPE(float)
#ifdef cl_khr_fp64
IEL_TYPE(double)
#endif
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
IEL_TYPE(half)
#endif

int printf(__constant const char *format, ...);

typedef uint cl_mem_fence_flags;
enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2, CLK_IMAGE_MEM_FENCE = 4 };
enum {
    CLK_NORMALIZED_COORDS_FALSE = 0, CLK_NORMALIZED_COORDS_TRUE = 1,
    CLK_ADDRESS_NONE = 0, CLK_ADDRESS_CLAMP_TO_EDGE = 2, CLK_ADDRESS_CLAMP = 4,
    CLK_ADDRESS_REPEAT = 6, CLK_ADDRESS_MIRRORED_REPEAT = 8,
    CLK_FILTER_NEAREST = 16, CLK_FILTER_LINEAR = 32
};

#if __OPENCL_C_VERSION__ >= 200
typedef enum memory_scope {
    memory_scope_work_item, memory_scope_work_group, memory_scope_device,
    memory_scope_all_svm_devices, memory_scope_sub_group
} memory_scope;
typedef enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release,
    memory_order_acq_rel, memory_order_seq_cst
} memory_order;
#endif

#define __IMAGE_SUPPORT__ 1
#define __OPENCL_VERSION__ __OPENCL_C_VERSION__
#define NULL 0
#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define CHAR_MAX SCHAR_MAX
#define CHAR_MIN SCHAR_MIN
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (2U * INT_MAX + 1)
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (2UL * LONG_MAX + 1)

#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#define HUGE_VALF INFINITY
#define HUGE_VAL (1.0 / 0.0)
#define MAXFLOAT __FLT_MAX__
#define FLT_RADIX 2
#define FP_ILOGB0 INT_MIN
#define FP_ILOGBNAN INT_MAX
#define FLT_MAX_10_EXP __FLT_MAX_10_EXP__
#define FLT_MIN_10_EXP __FLT_MIN_10_EXP__
#define FLT_DIG __FLT_DIG__
#define FLT_MANT_DIG __FLT_MANT_DIG__
#define FLT_MAX_EXP __FLT_MAX_EXP__
#define FLT_MIN_EXP __FLT_MIN_EXP__
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_DIG __DBL_DIG__
#define DBL_MAX_10_EXP __DBL_MAX_10_EXP__
#define DBL_MIN_10_EXP __DBL_MIN_10_EXP__
#define DBL_MANT_DIG __DBL_MANT_DIG__
#define DBL_MAX_EXP __DBL_MAX_EXP__
#define DBL_MIN_EXP __DBL_MIN_EXP__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__

#define M_E 2.718281828459045
#define M_E_F 2.71828183f
#define M_LOG2E 1.4426950408889634
#define M_LOG2E_F 1.44269504f
#define M_LOG10E 0.4342944819032518
#define M_LOG10E_F 0.43429448f
#define M_LN2 0.6931471805599453
#define M_LN2_F 0.69314718f
#define M_LN10 2.302585092994046
#define M_LN10_F 2.30258509f
#define M_PI 3.141592653589793
#define M_PI_F 3.14159265f
#define M_PI_2 1.5707963267948966
#define M_PI_2_F 1.57079633f
#define M_PI_4 0.7853981633974483
#define M_PI_4_F 0.78539816f
#define M_1_PI 0.3183098861837907
#define M_1_PI_F 0.31830989f
#define M_2_PI 0.6366197723675814
#define M_2_PI_F 0.63661977f
#define M_2_SQRTPI 1.1283791670955126
#define M_2_SQRTPI_F 1.12837917f
#define M_SQRT2 1.4142135623730951
#define M_SQRT2_F 1.41421356f
#define M_SQRT1_2 0.7071067811865476
#define M_SQRT1_2_F 0.70710678f
