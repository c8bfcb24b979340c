/* Executes exactly 2,000,005 AArch64 instructions. */
    .global _start
_start:
    movz x0, #(1000000 & 0xffff)
    movk x0, #(1000000 >> 16), lsl #16
1:  subs x0, x0, #1
    b.ne 1b
    mov x0, #0
    mov x8, #94 /* exit_group */
    svc #0
