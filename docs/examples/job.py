"""A job of any size. Start it with `xlaplug launch`, torchrun, mpirun or srun."""

import numpy as np

import xlaplug

DOUBLE = """
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.add %x, %x : tensor<i32>
  return %0 : tensor<i32>
}"""

world = xlaplug.World.from_env()
with xlaplug.Coordinator.start(world, timeout=60) as coordinator:
    client = xlaplug.create_client()
    (doubled,) = client.compile(DOUBLE)(np.int32(world.rank))
    coordinator.put(f"result/{world.rank}", str(int(doubled)))
    coordinator.barrier("computed")
    if world.rank == 0:
        results = [coordinator.get(f"result/{rank}").decode() for rank in range(world.size)]
        print(f"{world.size} ranks doubled their numbers: {' '.join(results)}")
