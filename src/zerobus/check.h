/*
 * check.h
 *		What rivet_check() finds about a Zerobus sink.
 */
#ifndef RIVET_ZEROBUS_CHECK_H
#define RIVET_ZEROBUS_CHECK_H

#include "zerobus/table.h"

/* For SinkOps. */
extern bool zerobus_check_access(Server *server);
extern void zerobus_explain(ZerobusTable *table);

#endif
