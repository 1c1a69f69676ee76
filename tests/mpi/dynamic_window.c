// Each rank reads a word that the next one has attached to a dynamic window, as coarray programs do.
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int rank = 0, ranks = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

    int own = rank + 10, got = 0;
    MPI_Win window;
    MPI_Aint own_address = 0, next_address = 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, &own, sizeof own);
    MPI_Get_address(&own, &own_address);
    MPI_Sendrecv(&own_address, 1, MPI_AINT, previous, 0, &next_address, 1, MPI_AINT, next, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);

    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(&got, 1, MPI_INT, next, next_address, 1, MPI_INT, window);
    MPI_Win_unlock(next, window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(window, &own);
    MPI_Win_free(&window);
    MPI_Finalize();
    if (got == next + 10) puts("dynamic window passed");
    return got != next + 10;
}
