bailiff_library(audit)
bailiff_embed(bailiff_audit report_page report/page.html)
