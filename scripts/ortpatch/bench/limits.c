// Prints what this many threads can do in a second: float32 operations, int8 operations, and bytes read from memory.
// A multiply-add counts as two operations. Compile it for the processor at hand.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
#define BYTES 64
#define X86(name) _mm512_##name
typedef __m512i Integers;
#elif defined(__AVX2__)
#include <immintrin.h>
#define BYTES 32
#define X86(name) _mm256_##name
typedef __m256i Integers;
#elif defined(__aarch64__)
#include <arm_neon.h>
#define BYTES 16
typedef int32x4_t Integers;
#else
#error "The limits are known only for AVX2, AVX-512 and NEON."
#endif

typedef float Floats __attribute__((vector_size(BYTES)));

#if defined(__aarch64__)
// HIDE keeps a value in a register, and keeps the compiler from computing anything with it ahead of time.
#define HIDE(x) __asm__ volatile("" : "+w"(x))
#define SUMS 24
#else
#define HIDE(x) __asm__ volatile("" : "+v"(x))
#define SUMS (BYTES == 64 ? 24 : 12)
#endif

enum { ROUNDS = 1 << 20, STREAMS = 4, TRIES = 9 };
static const size_t MEMORY = (size_t)1 << 30;  // In all threads together: more than any cache.

// The quickest way to add the products of bytes to 32-bit sums.
static inline Integers add_products(Integers sums, Integers a, Integers b) {
#if defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, (int8x16_t)a, (int8x16_t)b);
#elif defined(__aarch64__)
  const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
  return vpadalq_s16(sums, vmlal_high_s8(low, (int8x16_t)a, (int8x16_t)b));
#elif defined(__AVX512VNNI__)
  return X86(dpbusd_epi32)(sums, a, b);
#elif defined(__AVXVNNI__) && BYTES == 32
  return _mm256_dpbusd_avx_epi32(sums, a, b);
#else
  return X86(add_epi32)(sums, X86(madd_epi16)(X86(maddubs_epi16)(a, b), X86(set1_epi16)(1)));
#endif
}

struct Job {
  double (*run)(struct Job*);  // Returns the amount that it has done.
  const Floats* memory;
  size_t vectors;
  double amount;
};

static double multiply_floats(struct Job* job) {
  Floats sums[SUMS] = {0}, factor = job->memory[0];
  for (int round = 0; round < ROUNDS; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; ++i) {
      HIDE(factor);
      Floats sum = sums[i] + factor * factor;
      HIDE(sum);
      sums[i] = sum;
    }
  }
  return 2.0 * ROUNDS * SUMS * BYTES / sizeof(float);
}

static double multiply_bytes(struct Job* job) {
  Integers sums[SUMS] = {0}, factor = (Integers)job->memory[0];
  for (int round = 0; round < ROUNDS; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; ++i) {
      HIDE(factor);
      Integers sum = add_products(sums[i], factor, factor);
      HIDE(sum);
      sums[i] = sum;
    }
  }
  return 2.0 * ROUNDS * SUMS * BYTES;
}

// A core reads faster from several places at once.
static double read_memory(struct Job* job) {
  const size_t length = job->vectors / STREAMS;
  for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < STREAMS; ++stream) {
      Floats value = job->memory[stream * length + i];
      HIDE(value);
    }
  }
  return (double)length * STREAMS * BYTES;
}

static void* work(void* argument) {
  struct Job* job = argument;
  job->amount = job->run(job);
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static double best_rate(double (*run)(struct Job*), const Floats* memory, int threads) {
  double best = 0;
  // A shared machine has slow spells, and an idle one is slow to give a new thread a core of its own.
  const double end = now() + 2;
  for (int attempt = 0; attempt < TRIES || now() < end; ++attempt) {
    pthread_t ids[threads];
    struct Job jobs[threads];
    const size_t vectors = MEMORY / BYTES / threads;
    const double start = now();
    for (int i = 0; i < threads; ++i) {
      jobs[i] = (struct Job){run, memory + i * vectors, vectors, 0};
      if (pthread_create(&ids[i], NULL, work, &jobs[i]) != 0) {
        fputs("cannot start a thread\n", stderr);
        exit(1);
      }
    }
    double amount = 0;
    for (int i = 0; i < threads; ++i) {
      pthread_join(ids[i], NULL);
      amount += jobs[i].amount;
    }
    const double rate = amount / (now() - start);
    best = rate > best ? rate : best;
  }
  return best;
}

int main(int count, char** arguments) {
  const int threads = count == 2 ? atoi(arguments[1]) : 0;
  Floats* memory = aligned_alloc(BYTES, MEMORY);
  if (threads < 1 || memory == NULL) {
    fputs("needs a thread count and 1 GiB of memory\n", stderr);
    return 1;
  }
  memset(memory, 0x3C, MEMORY);  // Ordinary floats, whose products are not subnormal.
  printf("%g ", best_rate(multiply_floats, memory, threads));
  printf("%g ", best_rate(multiply_bytes, memory, threads));
  printf("%g\n", best_rate(read_memory, memory, threads));
  return 0;
}
