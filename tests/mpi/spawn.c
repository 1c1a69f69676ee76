// Starts a copy of itself with MPI_Comm_spawn, and sends that a number.
#include <mpi.h>
#include <stdio.h>

int main(int count, char** arguments) {
    MPI_Comm other;
    int number = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        number = 7;
        MPI_Comm_spawn(arguments[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        MPI_Send(&number, 1, MPI_INT, 0, 0, other);
    } else {
        MPI_Recv(&number, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        printf("the child got %d\n", number);
    }
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return 0;
}
