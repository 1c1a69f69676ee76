// Usage: stuck FILE, on 3 ranks. Rank 0 waits for a message from rank 2, which has sent one with another tag,
// and rank 1 waits in a barrier. All go on once FILE exists.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { wanted_tag = 4242, mistaken_tag = 4224 };

int main(int count, char** arguments) {
    MPI_Init(&count, &arguments);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    char message[100] = {0};
    if (rank == 0) {
        MPI_Recv(message, sizeof message, MPI_CHAR, 2, wanted_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(message, sizeof message, MPI_CHAR, 2, mistaken_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 2) {
        MPI_Send(message, sizeof message, MPI_CHAR, 0, mistaken_tag, MPI_COMM_WORLD);
        while (access(arguments[1], F_OK) != 0) usleep(10000);
        MPI_Send(message, sizeof message, MPI_CHAR, 0, wanted_tag, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    printf("went on\n");
    return MPI_Finalize();
}
