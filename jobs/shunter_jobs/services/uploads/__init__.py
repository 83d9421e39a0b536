"""Tables of jobs and documents: read, checked and accepted as a batch, and exported with results.

archive, documents, contents   what an upload holds, and which of its files is the table
reading and its formats        from that file to a `Table`
columns, cells, rows           from a row to a job
checking, repeats, accepting   from all rows to a report, and to a batch
outcomes, export, writing      from a batch back to a table, and `result_archive` to a ZIP
"""
