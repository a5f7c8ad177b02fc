/* Which of the wider kernels may run: the CPU must have the instructions, and the operating
 * system must save their registers. This asks the CPU itself, because __builtin_cpu_supports
 * needs a runtime library that clang-cl does not link.
 */
#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
#include <cpuid.h>

static int flr_has(unsigned int extended_features, unsigned int saved_registers) {
    const unsigned int basic_features = bit_OSXSAVE | bit_AVX | bit_FMA;
    unsigned int a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic_features) != basic_features) return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & saved_registers) != saved_registers) return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & extended_features) == extended_features;
}

enum { FLR_YMM_SAVED = 0x06, FLR_ZMM_SAVED = 0xE6 };

static int flr_has_avx2(void) { return flr_has(bit_AVX2, FLR_YMM_SAVED); }
static int flr_has_avx512(void) {
    return flr_has(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL, FLR_ZMM_SAVED);
}
#else
static int flr_has_avx2(void) { return 0; }
static int flr_has_avx512(void) { return 0; }
#endif
