/*
 * sink.h
 *		Writing to a table of this database.
 */
#ifndef RIVET_POSTGRES_SINK_H
#define RIVET_POSTGRES_SINK_H

#include "row/sink.h"

extern Sink *postgres_sink_define(Server *server, Config *config);

#endif
