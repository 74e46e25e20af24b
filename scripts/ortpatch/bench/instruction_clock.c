// A plugin for qemu-aarch64 that makes the main thread's clocks count its instructions, each as a nanosecond. So any
// timer or profiler in the emulated program gives counts, and these do not depend on the machine or its load.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What this uses of qemu's plugin interface. The packages of qemu come without its header.
typedef struct {
  void *scoreboard;
  size_t offset;
} Counter;
typedef struct {
  void *data;
  unsigned size;
} Bytes;
typedef void OnCall(uint64_t, unsigned, int64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                    uint64_t);
void *qemu_plugin_scoreboard_new(size_t);
uint64_t qemu_plugin_u64_get(Counter, unsigned);
size_t qemu_plugin_tb_n_insns(const void *);
bool qemu_plugin_write_memory_vaddr(uint64_t, Bytes *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(void *, int, Counter, uint64_t);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, OnCall *);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t, int64_t));
int qemu_plugin_version = 5;

enum { ADD = 0, CLOCK_GETTIME = 113, BILLION = 1000000000 };

static Counter executed;
static uint64_t answer_address;

static void count_block(uint64_t id, void *block) {
  qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, ADD, executed, qemu_plugin_tb_n_insns(block));
}

static void before_call(uint64_t id, unsigned thread, int64_t call, uint64_t clock, uint64_t address, uint64_t a3,
                        uint64_t a4, uint64_t a5, uint64_t a6, uint64_t a7, uint64_t a8) {
  if (thread == 0) answer_address = address;
}

static void after_call(uint64_t id, unsigned thread, int64_t call, int64_t result) {
  if (thread == 0 && call == CLOCK_GETTIME && result == 0) {
    const uint64_t count = qemu_plugin_u64_get(executed, 0);
    uint64_t time[] = {count / BILLION, count % BILLION};
    qemu_plugin_write_memory_vaddr(answer_address, &(Bytes){time, sizeof time});
  }
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  executed.scoreboard = qemu_plugin_scoreboard_new(sizeof(uint64_t));
  qemu_plugin_register_vcpu_tb_trans_cb(id, count_block);
  qemu_plugin_register_vcpu_syscall_cb(id, before_call);
  qemu_plugin_register_vcpu_syscall_ret_cb(id, after_call);
  return 0;
}
