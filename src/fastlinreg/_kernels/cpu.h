/* Which of the wider kernels may run. Both tests include the operating system's support. */
#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
static int flr_has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
static int flr_has_avx512(void) {
    return flr_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#else
static int flr_has_avx2(void) { return 0; }
static int flr_has_avx512(void) { return 0; }
#endif
