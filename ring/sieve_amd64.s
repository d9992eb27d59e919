//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// LANES is block.draw and the test of sievePlain, for servers 8n to 8n+7.
#define LANES(n) \
	VPXOR     (block_seedA+32*n)(SI), Y10, Y0  \
	VPMULLD   Y12, Y0, Y0                      \
	VPSRLD    $15, Y0, Y1                      \
	VPXOR     Y1, Y0, Y0                       \
	VPXOR     (block_seedB+32*n)(SI), Y11, Y1  \
	VPADDD    Y1, Y0, Y0                       \
	VPMULLD   Y13, Y0, Y0                      \
	VPSRLD    $1, Y0, Y0                       \
	VCVTDQ2PS Y0, Y0                           \
	VMULPS    (block_weight+32*n)(SI), Y14, Y1 \
	VCMPPS    $2, Y1, Y0, Y0                   \
	VMOVMSKPS Y0, AX                           \
	MOVB      AX, n(DI)

// func sieveAVX2(blocks []block, key uint64, limit float32, passed []uint64)
TEXT ·sieveAVX2(SB), NOSPLIT, $0-64
	MOVQ         blocks_base+0(FP), SI
	MOVQ         blocks_len+8(FP), CX
	MOVQ         passed_base+40(FP), DI
	MOVQ         key+24(FP), AX
	VMOVD        AX, X10
	VPBROADCASTD X10, Y10
	SHRQ         $32, AX
	VMOVD        AX, X11
	VPBROADCASTD X11, Y11
	MOVQ         $const_mixA, AX
	VMOVD        AX, X12
	VPBROADCASTD X12, Y12
	MOVQ         $const_mixB, AX
	VMOVD        AX, X13
	VPBROADCASTD X13, Y13
	VBROADCASTSS limit+32(FP), Y14
	TESTQ        CX, CX
	JZ           done

loop:
	LANES(0)
	LANES(1)
	LANES(2)
	LANES(3)
	LANES(4)
	LANES(5)
	LANES(6)
	LANES(7)
	ADDQ $block__size, SI
	ADDQ $8, DI
	DECQ CX
	JNZ  loop

done:
	VZEROUPPER
	RET
