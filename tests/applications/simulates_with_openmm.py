"""Moves the atoms of a gas with OpenMM, which compiles its kernels with hiprtc."""

import itertools

import openmm

STEPS = 1000
ATOMS_IN_ROW = 10
SPACING_NM = 0.4


def main() -> None:
    system = openmm.System()
    side = ATOMS_IN_ROW * SPACING_NM
    system.setDefaultPeriodicBoxVectors((side, 0, 0), (0, side, 0), (0, 0, side))
    force = openmm.NonbondedForce()
    force.setNonbondedMethod(openmm.NonbondedForce.PME)
    positions = []
    for number, place in enumerate(itertools.product(range(ATOMS_IN_ROW), repeat=3)):
        system.addParticle(40)
        force.addParticle(0.1 if number % 2 else -0.1, 0.34, 1.0)
        positions.append(openmm.Vec3(*place) * SPACING_NM)
    system.addForce(force)

    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatform("HIP"))
    context.setPositions(positions)
    integrator.step(STEPS)
    context.getState(energy=True)
    print("simulated")


if __name__ == "__main__":
    main()
