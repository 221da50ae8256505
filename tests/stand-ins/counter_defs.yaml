# Stands in for the counter definitions of a ROCm installation.
rocprofiler-sdk:
  counters-schema-version: 1
  counters:
  - name: SQ_WAVES
    description: Waves sent to the sequencers.
    definitions:
    - architectures: [gfx906, gfx942]
      block: SQ
      event: 4
  - name: SQ_INSTS_VALU
    description: Vector instructions issued.
    definitions:
    - architectures: [gfx906]
      block: SQ
      event: 26
  - name: GRBM_COUNT
    description: Clock cycles.
    definitions:
    - architectures: [gfx906]
      block: GRBM
      event: 0
  - name: GRBM_GUI_ACTIVE
    description: Cycles with work on the GPU.
    definitions:
    - architectures: [gfx906]
      block: GRBM
      event: 2
  - name: GRBM_CP_BUSY
    description: Cycles with the command processor busy.
    definitions:
    - architectures: [gfx906]
      block: GRBM
      event: 3
  - name: TCC_HIT
    description: Hits in each L2 channel.
    definitions:
    - architectures: [gfx906]
      block: TCC
      event: 17
  - name: ONLY_ON_MI300
    description: A counter that the simulated device lacks.
    definitions:
    - architectures: [gfx942]
      block: SQ
      event: 5
  - name: TCC_HIT_sum
    description: Hits in all of L2.
    definitions:
    - architectures: [gfx906]
      expression: reduce(TCC_HIT,sum)
  - name: WavesPerCU
    description: Waves for each compute unit.
    definitions:
    - architectures: [gfx906]
      expression: reduce(SQ_WAVES,sum)/(simd_count/simd_per_cu)
