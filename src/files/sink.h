/*
 * sink.h
 *		Writing Parquet files to a directory on the server.
 */
#ifndef RIVET_FILES_SINK_H
#define RIVET_FILES_SINK_H

#include "row/sink.h"

extern Sink *files_sink_define(Server *server, Config *config);

#endif
