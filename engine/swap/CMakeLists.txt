find_package(Threads REQUIRED)
find_library(AIO_LIBRARY aio REQUIRED) # libaio-dev has no pkg-config file

add_library(quartet_swap backing.c config.c queue.c request.c swap.c tune.c worker.c)
target_link_libraries(quartet_swap PUBLIC quartet_base PRIVATE ${AIO_LIBRARY} Threads::Threads)
