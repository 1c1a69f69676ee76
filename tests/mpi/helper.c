// Is linked to MPI and does not start it, like the tools of parallel HDF5.
#include <mpi.h>

int main(void) {
    int is_started = 0;
    return MPI_Initialized(&is_started);
}
