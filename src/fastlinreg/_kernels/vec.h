/* One vector type for every instruction set, and the few operations that C has no operator for.
 *
 * Cython sees `vec` as a double and emits ordinary arithmetic on it. Compilers without vector
 * extensions, and builds with FLR_SCALAR, get a plain double: one lane.
 */
#ifndef FLR_VEC_H
#define FLR_VEC_H

#include <math.h>
#include <string.h>

#if defined(FLR_SCALAR) || !(defined(__GNUC__) || defined(__clang__))
#define LANES 1
#define TILE 3
#elif defined(__AVX512F__)
#define LANES 8
#define TILE 5 /* the side of a square of sums that fits in the registers */
#elif defined(__AVX2__)
#define LANES 4
#define TILE 3
#elif defined(__aarch64__)
#define LANES 2
#define TILE 4
#else
#define LANES 2
#define TILE 3
#endif

#if LANES == 1
#define FLR_INLINE static inline
typedef double vec;
typedef long long flr_word;
#else
#define FLR_INLINE static inline __attribute__((always_inline))
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef long long flr_word __attribute__((vector_size(8 * LANES), aligned(8)));
#if defined(__x86_64__)
#include <immintrin.h>
#define FLR_X86 1
#elif defined(__aarch64__)
#include <arm_neon.h>
#define FLR_NEON 1
#endif
#endif

/* FLR_PICK(name) is the x86 intrinsic of that name for this width. */
#if LANES == 8
#define FLR_PICK(name) _mm512_##name##_pd
#elif LANES == 4
#define FLR_PICK(name) _mm256_##name##_pd
#else
#define FLR_PICK(name) _mm_##name##_pd
#endif

#if LANES > 2 || defined(FLR_NEON) || (LANES == 1 && (defined(__FMA__) || defined(__aarch64__)))
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

FLR_INLINE vec splat(double x) { vec zero = {0}; return x - zero; }
#if LANES == 4 /* gcc may take a memcpy of this size through the stack in halves, which stalls */
FLR_INLINE vec load(const void *from) { return _mm256_loadu_pd((const double *)from); }
FLR_INLINE void store(void *to, vec v) { _mm256_storeu_pd((double *)to, v); }
#else
FLR_INLINE vec load(const void *from) { vec v; memcpy(&v, from, sizeof v); return v; }
FLR_INLINE void store(void *to, vec v) { memcpy(to, &v, sizeof v); }
#endif
/* The first `count` lanes only. */
FLR_INLINE void store_first(double *to, vec v, long long count) {
#if LANES == 8
    _mm512_mask_storeu_pd(to, (__mmask8)((1u << count) - 1), v);
#else
    const double *lanes = (const double *)&v;
    if (count == LANES) store(to, v);
    else for (int lane = 0; lane < LANES - 1 && lane < count; lane++) to[lane] = lanes[lane];
#endif
}
FLR_INLINE flr_word flr_bits(vec v) { flr_word w; memcpy(&w, &v, sizeof w); return w; }
FLR_INLINE vec flr_from_bits(flr_word w) { return load(&w); }
FLR_INLINE vec absolute(vec a) { return flr_from_bits(flr_bits(a) & 0x7FFFFFFFFFFFFFFFLL); }

/* The bits of an int64 for each whole number in [0, 2^52), which AVX2 cannot convert. */
FLR_INLINE vec bits_of_count(vec a) {
    return flr_from_bits(flr_bits(a + splat(0x1p52)) & 0x000FFFFFFFFFFFFFLL);
}

/* A byte for each whole number in [0, 127]. */
FLR_INLINE void store_bytes(signed char *to, vec v) {
#if LANES == 4
    __m128i words = _mm256_cvttpd_epi32(v), halves = _mm_packs_epi32(words, words);
    int bytes = _mm_cvtsi128_si32(_mm_packs_epi16(halves, halves));
    memcpy(to, &bytes, 4);
#else
    for (int lane = 0; lane < LANES; lane++) to[lane] = (signed char)((const double *)&v)[lane];
#endif
}

/* A mask picks lanes, and takes &, | and ~. In lane_bits(m), bit l is set where lane l is. */
#if LANES == 8
typedef __mmask8 mask;
#define FLR_TEST(a, operator, b, code, sse) _mm512_cmp_pd_mask(a, b, code)
FLR_INLINE vec masked(mask m, vec a) { return _mm512_maskz_mov_pd(m, a); }
FLR_INLINE vec blend(mask m, vec a, vec b) { return _mm512_mask_blend_pd(m, b, a); }
FLR_INLINE int lane_bits(mask m) { return m; }
#else
typedef flr_word mask;
#if LANES == 1
#define FLR_TEST(a, operator, b, code, sse) (-(mask)(a operator b))
#elif LANES == 2 && defined(FLR_X86) /* with the operators, gcc 12 crashes for SSE2 */
#define FLR_TEST(a, operator, b, code, sse) flr_bits(sse(a, b))
#else
#define FLR_TEST(a, operator, b, code, sse) ((mask)(a operator b))
#endif
FLR_INLINE vec masked(mask m, vec a) { return flr_from_bits(m & flr_bits(a)); }
FLR_INLINE vec blend(mask m, vec a, vec b) {
#if LANES == 4
    return _mm256_blendv_pd(b, a, flr_from_bits(m));
#else
    return flr_from_bits((m & flr_bits(a)) | (~m & flr_bits(b)));
#endif
}
FLR_INLINE int lane_bits(mask m) {
#ifdef FLR_X86
    return FLR_PICK(movemask)(flr_from_bits(m));
#elif LANES == 2
    return (int)((m[0] & 1) | (m[1] & 2));
#else
    return (int)(m & 1);
#endif
}
#endif

FLR_INLINE mask less(vec a, vec b) { return FLR_TEST(a, <, b, _CMP_LT_OQ, _mm_cmplt_pd); }
FLR_INLINE mask at_most(vec a, vec b) { return FLR_TEST(a, <=, b, _CMP_LE_OQ, _mm_cmple_pd); }
FLR_INLINE mask equal(vec a, vec b) { return FLR_TEST(a, ==, b, _CMP_EQ_OQ, _mm_cmpeq_pd); }
FLR_INLINE mask no_lanes(void) { mask none = {0}; return none; }

/* Both give b where either is NaN. */
#ifdef FLR_X86
FLR_INLINE vec larger(vec a, vec b) { return FLR_PICK(max)(a, b); }
FLR_INLINE vec smaller(vec a, vec b) { return FLR_PICK(min)(a, b); }
#else
FLR_INLINE vec larger(vec a, vec b) { return blend(less(b, a), a, b); }
FLR_INLINE vec smaller(vec a, vec b) { return blend(less(a, b), a, b); }
#endif

/* a * b + c, rounded once where HAS_FMA. */
FLR_INLINE vec fmadd(vec a, vec b, vec c) {
#if LANES > 2
    return FLR_PICK(fmadd)(a, b, c);
#elif defined(FLR_NEON)
    return (vec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#elif HAS_FMA
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

FLR_INLINE vec square_root(vec a) {
#ifdef FLR_X86
    return FLR_PICK(sqrt)(a);
#elif defined(FLR_NEON)
    return (vec)vsqrtq_f64((float64x2_t)a);
#elif LANES == 2
    return (vec){sqrt(a[0]), sqrt(a[1])};
#else
    return sqrt(a);
#endif
}

/* The power of two that brings a >= 0 into [1, 2), kept well inside the range of a double. */
FLR_INLINE vec unit_scale(vec a) {
    flr_word exponent = flr_bits(smaller(larger(a, splat(0x1p-960)), splat(0x1p1000)));
    return flr_from_bits(0x7FE0000000000000LL - (exponent & 0x7FF0000000000000LL));
}

FLR_INLINE vec load_narrow(const void *from) {
#if LANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps((const float *)from));
#elif LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps((const float *)from));
#elif LANES == 2
    float v[2];
    memcpy(v, from, sizeof v);
    return (vec){v[0], v[1]};
#else
    float v;
    memcpy(&v, from, sizeof v);
    return v;
#endif
}

/* The first `count` values of `size` 4 or 8, and zeros. Nothing past them is touched. */
FLR_INLINE vec load_first(const void *from, long long count, int size) {
#if LANES == 8
    __mmask8 some = (__mmask8)((1u << count) - 1);
    return size == 8 ? _mm512_maskz_loadu_pd(some, from)
                     : _mm512_cvtps_pd(_mm256_maskz_loadu_ps(some, from));
#elif LANES == 4
    __m128i some = _mm_cmpgt_epi32(_mm_set1_epi32((int)count), _mm_setr_epi32(0, 1, 2, 3));
    return size == 8 ? _mm256_maskload_pd((const double *)from, _mm256_cvtepi32_epi64(some))
                     : _mm256_cvtps_pd(_mm_maskload_ps((const float *)from, some));
#else
    double wide = 0;
    float narrow = 0;
    if (count == LANES) return size == 8 ? load(from) : load_narrow(from);
    if (count && size == 8) memcpy(&wide, from, 8);
    if (count && size == 4) { memcpy(&narrow, from, 4); wide = narrow; }
    { vec v = {wide}; return v; }
#endif
}

FLR_INLINE double lane_sum(vec a) {
#if LANES == 8
    return _mm512_reduce_add_pd(a);
#elif LANES == 4
    return (a[0] + a[2]) + (a[1] + a[3]);
#elif LANES == 2
    return a[0] + a[1];
#else
    return a;
#endif
}

FLR_INLINE int lowest_bit(unsigned long long bits) {
#if LANES > 1
    return __builtin_ctzll(bits);
#else
    int bit = 0;
    while (!((bits >> bit) & 1)) bit++;
    return bit;
#endif
}

/* Transpose LANES vectors in place. */
FLR_INLINE void transpose(vec *v) {
#if LANES == 8
    vec s[8], t[8];
    for (int i = 0; i < 8; i += 2) {
        s[i] = _mm512_unpacklo_pd(v[i], v[i + 1]);
        s[i + 1] = _mm512_unpackhi_pd(v[i], v[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = i; j < i + 2; j++) {
            t[j] = _mm512_shuffle_f64x2(s[j], s[j + 2], 0x88);
            t[j + 2] = _mm512_shuffle_f64x2(s[j], s[j + 2], 0xDD);
        }
    for (int j = 0; j < 4; j++) {
        v[j] = _mm512_shuffle_f64x2(t[j], t[j + 4], 0x88);
        v[j + 4] = _mm512_shuffle_f64x2(t[j], t[j + 4], 0xDD);
    }
#elif LANES == 4
    vec s[4];
    for (int i = 0; i < 4; i += 2) {
        s[i] = _mm256_unpacklo_pd(v[i], v[i + 1]);
        s[i + 1] = _mm256_unpackhi_pd(v[i], v[i + 1]);
    }
    for (int j = 0; j < 2; j++) {
        v[j] = _mm256_permute2f128_pd(s[j], s[j + 2], 0x20);
        v[j + 2] = _mm256_permute2f128_pd(s[j], s[j + 2], 0x31);
    }
#elif LANES == 2
    vec first = {v[0][0], v[1][0]}, second = {v[0][1], v[1][1]};
    v[0] = first;
    v[1] = second;
#else
    (void)v;
#endif
}

#endif
